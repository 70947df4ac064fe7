"""Parsing texts into everything that is derived from them, without stalling other requests.

The Markdown parser holds the GIL, and its tree can be fifty times the size of its text. So a large
text, or a large batch, goes to worker processes, which have a memory limit and a deadline.
"""

import asyncio
import gc
import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from storage import tags, worker_process
from storage.concurrency import INLINE_BYTES, batched, map_cooperatively
from storage.documents import Document
from storage.errors import Failure, Unavailable
from storage.files import content_digest
from storage.links.rows import extract_rows
from storage.markdown import front_matter
from storage.markdown.model import DocumentModel
from storage.markdown.parse import load_model, read_as_plain_text
from storage.options import StoreOptions
from storage.read.records import DocumentRecord, ParsedText
from storage.worker_process import WorkerDied, WorkerPool

MAX_TITLE_LENGTH = 1000

_MAX_LOCAL_TEXT_BYTES = 128 * 1024
_MAX_LOCAL_BATCH_BYTES = 1024 * 1024
"""Up to these sizes, parsing in this process costs less than starting a worker."""
_JOB_BYTES = 256 * 1024
_JOB_TEXTS = 500
_MAX_PROCESSES = 4
_IDLE_SECONDS = 5


class Source(NamedTuple):
    """A text to parse, which must be valid UTF-8."""

    key: str
    text: bytes
    packed_model: bytes | None = None
    """The text's model, if it is already known."""
    is_stored: bool = False
    """Whether the text was accepted earlier, so that a limit gives a warning and no failure."""


class TextParser:
    """Parses texts on the event loop, in a thread or in worker processes, according to size."""

    def __init__(self, options: StoreOptions) -> None:
        self._options = options
        self._processes = min(os.cpu_count() or 1, _MAX_PROCESSES)
        self.workers = WorkerPool(__name__, self._processes, _IDLE_SECONDS)
        self.on_writes_parsed: Callable[[int], None] | None = None
        """Called with the size of some writes' texts, just before they are committed."""

    async def load_model(self, document: Document) -> DocumentModel:
        """Return the model of a document that has its body: the stored one, or else a new one."""
        assert document.body is not None
        if document.packed_model is None:
            return await self.parse_model(document.body)
        return DocumentModel.unpack(document.body, document.packed_model)

    async def parse_model(self, text: bytes) -> DocumentModel:
        """Compute the model of any text."""
        [content] = await self._parse_stored([Source("", text, is_stored=True)])
        return load_model(text, content.packed_model)

    async def reparse(self, records: Sequence[DocumentRecord]) -> list[DocumentRecord]:
        """Return records that have their texts with everything derived from those again."""
        sources = [
            Source(record.key, record.content.text or b"", is_stored=True) for record in records
        ]
        contents = await self._parse_stored(sources)
        return list(map(DocumentRecord.with_reparsed, records, contents))

    async def parse(self, sources: Sequence[Source]) -> list[ParsedText | Failure]:
        """Parse texts. One whose front matter exceeds the limit has a `Failure` as its result."""
        sizes = list(map(_size, sources))
        if sum(sizes) <= _MAX_LOCAL_BATCH_BYTES and max(sizes, default=0) <= _MAX_LOCAL_TEXT_BYTES:
            return await map_cooperatively(
                partial(_parse, max_front_matter_bytes=self._options.max_front_matter_bytes),
                sources,
                is_long=lambda source: _size(source) > INLINE_BYTES,
            )
        jobs = list(batched(sources, _size, _JOB_BYTES, _JOB_TEXTS))
        results: list[list[ParsedText | Failure]] = [[] for _ in jobs]
        remaining = enumerate(jobs)

        # Only as many jobs wait as there are processes, so that other callers get their turn.
        async def run_jobs() -> None:
            for index, job in remaining:
                results[index] = await self._parse_in_worker(job)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(self._processes):
                    group.create_task(run_jobs())
        except* OSError as errors:
            raise Unavailable(f"no process can parse the text: {errors.exceptions[0]}") from None
        return list(chain.from_iterable(results))

    async def _parse_stored(self, sources: Sequence[Source]) -> list[ParsedText]:
        return [content for content in await self.parse(sources) if isinstance(content, ParsedText)]

    async def _parse_in_worker(self, sources: Sequence[Source]) -> list[ParsedText | Failure]:
        """Parse texts in a worker. One that exceeds the worker's limits is read as plain text."""
        seconds, memory_bytes = self._options.parse_seconds, self._options.parse_memory_bytes
        max_front_matter_bytes = self._options.max_front_matter_bytes
        try:
            contents: list[ParsedText | Failure] = await self.workers.request(
                (sources, max_front_matter_bytes, seconds, memory_bytes), seconds
            )
        except TimeoutError:
            reason = f"takes more than {seconds:g} seconds to parse"
        except WorkerDied:
            reason = f"needs more than {memory_bytes:,} bytes of memory to parse"
        else:
            return [
                content if isinstance(content, Failure) else content._replace(text=source.text)
                for source, content in zip(sources, contents, strict=True)
            ]
        if len(sources) > 1:
            return [(await self._parse_in_worker([source]))[0] for source in sources]
        return [await asyncio.to_thread(_parse, sources[0], max_front_matter_bytes, reason)]


def _size(source: Source) -> int:
    return len(source.text)


def _parse(
    source: Source, max_front_matter_bytes: int, plain_text_reason: str | None = None
) -> ParsedText | Failure:
    text, packed_model = source.text, source.packed_model
    try:
        front = front_matter.read(text, max_front_matter_bytes)
    except Failure as failure:
        if not source.is_stored:
            return failure
        front = front_matter.FrontMatter({}, str(failure))
    if plain_text_reason:
        model, packed_model = read_as_plain_text(text, plain_text_reason), None
    else:
        model = load_model(text, packed_model)
    links, links_warning = extract_rows(model)
    warnings = [front.warning, links_warning]
    if model.plain_text_reason:
        warnings.append(
            f"the text {model.plain_text_reason}, so it is read as plain text, without sections "
            "or links"
        )
    if len(model.tags) > tags.MAX_INLINE_TAGS:
        warnings.append(f"filters see only the first {tags.MAX_INLINE_TAGS:,} inline tags")
    return ParsedText(
        size=len(text),
        digest=content_digest(text),
        heading=(title := model.title) and title[:MAX_TITLE_LENGTH],
        front_meta=front.meta,
        tags=tags.find_in_text(front.meta, front.lists, model.tags),
        text=text,
        packed_model=packed_model or model.pack(),
        links=links,
        has_invalid_front_matter=bool(front.warning),
        guessed_names=front.guessed,
        warning="; ".join(filter(None, warnings)) or None,
    )


def _run_job(
    sources: Sequence[Source], max_front_matter_bytes: int, seconds: float, memory_bytes: int
) -> list[ParsedText | Failure]:
    with worker_process.resource_limits(seconds, memory_bytes):
        try:
            contents = [_parse(source, max_front_matter_bytes) for source in sources]
        except MemoryError:
            os._exit(1)  # As native code does when it runs out, and without a traceback.
    gc.collect(0)
    return [
        content if isinstance(content, Failure) else content._replace(text=None)
        for content in contents
    ]


def main() -> None:
    gc.disable()  # The parser's events would trigger many collections. One per job is enough.
    worker_process.serve(lambda job: _run_job(*job))
