"""A pool of worker processes that convert files and render Markdown, with a bounded queue."""

from collections.abc import AsyncIterator
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
)
from dataclasses import dataclass
from typing import Any, Self

from storage.concurrency import INLINE_BYTES, QueueLimit, offload_if
from storage.convert.formats import FENCED, PARSED, Converted, SourceFile
from storage.errors import Failure, Invalid, TimedOut, TooLarge
from storage.files import decode_text, wrap_in_code_fence
from storage.rendering.types import MAX_BYTES, Rendered, RenderRequest, Scanned, ScanRequest
from storage.worker_process import WorkerDied, WorkerPool

_IDLE_SECONDS = 30

Job = SourceFile | ScanRequest | RenderRequest


@dataclass(frozen=True, slots=True, kw_only=True)
class ConversionLimits:
    """The time and memory limits of one conversion, and the sizes of the pool and its queue."""

    seconds: float = 60
    memory_bytes: int = 1024**3
    processes: int = 2
    waiting: int = 32


class Converter:
    """Converts files to Markdown, and Markdown to HTML, in worker processes started on demand."""

    def __init__(self, limits: ConversionLimits, max_document_bytes: int) -> None:
        self._limits = limits
        self._max_document_bytes = max_document_bytes
        self._workers = WorkerPool("storage.convert.worker", limits.processes, _IDLE_SECONDS)
        self._queue_limit = QueueLimit(
            limits.processes + limits.waiting,
            "too many files are waiting to be fetched or converted (MDDB_MAX_QUEUED_CONVERSIONS): "
            "try again soon",
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Stop idle worker processes periodically, and all of them at the end."""

        async with self._workers.running("idle converters"):
            yield self

    async def convert(self, source: SourceFile) -> Converted:
        """Convert a file to Markdown. Raises a `Failure` that says why it cannot be converted."""
        if source.format not in PARSED:
            return await offload_if(
                len(source.data) > INLINE_BYTES, lambda: _convert_plain_text(source)
            )
        converted: Converted = await self._run_queued(source)
        return converted

    async def scan(self, request: ScanRequest) -> Scanned:
        """List what a text to be rendered links to and embeds."""
        _check_renderable(request.body)
        scanned: Scanned = await self._run_queued(request)
        return scanned

    async def render(self, request: RenderRequest) -> Rendered:
        """Render Markdown as sanitized HTML."""
        _check_renderable(request.page.body)
        rendered: Rendered = await self._run_queued(request)
        return rendered

    def queue_slot(self) -> AbstractContextManager[None]:
        """Hold a slot in the queue, as a file may while it downloads. Raises `Overloaded`."""
        return self._queue_limit.admit()

    async def stop_idle_workers(self) -> None:
        """Stop the worker processes that have no work. The next file starts a new one."""
        await self._workers.stop_idle()

    async def _run_queued(self, source: Job) -> Any:
        with self.queue_slot():
            return await self._run_with_timeout(source)

    async def _run_with_timeout(self, source: Job) -> Any:
        limits = self._limits
        try:
            job = (source, limits, self._max_document_bytes)
            result = await self._workers.request(job, limits.seconds)
        except TimeoutError:
            raise TimedOut(
                f"conversion took more than {limits.seconds:g} seconds (MDDB_CONVERT_TIMEOUT)"
            ) from None
        except WorkerDied as died:
            raise Invalid(
                f"conversion failed because {died}: the file is corrupt, or needs more than "
                f"{limits.memory_bytes:,} bytes of memory (MDDB_CONVERT_MEMORY_BYTES)"
            ) from None
        if isinstance(result, Failure):
            raise result
        return result


def _check_renderable(body: bytes) -> None:
    if len(body) > MAX_BYTES:
        raise TooLarge(f"the text is {len(body):,} bytes long, and {MAX_BYTES:,} can be rendered")


def _convert_plain_text(source: SourceFile) -> Converted:
    text = decode_text(source.data, source.charset)
    return Converted(
        wrap_in_code_fence(FENCED[source.format], text) if source.format in FENCED else text
    )
