"""Takes documents to their stored vectors, asking the model only for what it has not given."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import NamedTuple

from storage.concurrency import map_cooperatively
from storage.documents import Document
from storage.semantic import arrays, chunking
from storage.semantic.chunking import Chunk, Source
from storage.semantic.tables import Layout, Row, VectorTables
from storage.semantic.types import Model, ModelFailed, Rejected

_Vectors = dict[tuple[int, bytes], bytes]
_TOO_MANY = f"it has more than {chunking.MAX_CHUNKS:,} chunks: split it into several documents"


class Job(NamedTuple):
    forced: Collection[int]
    """The documents whose unchanged chunks go to the model too."""
    is_wanted: Callable[[], bool]
    """False once its documents have changed or gone, and then no more of them is sent."""


class Embedder:
    def __init__(self, model: Model, tables: VectorTables, chunk_bytes: int) -> None:
        self._model = model
        self._tables = tables
        self._chunk_bytes = chunk_bytes
        self._identity = model.spec.identity
        self.recipe = self._digest(
            f"{chunking.VERSION} {chunk_bytes} {model.spec.max_tokens}"
        ).hex()
        """Names the model and the way of cutting."""
        self.dimensions = model.spec.dimensions
        """Known once there is any vector."""

    async def embed(self, documents: Sequence[Document], job: Job) -> list[Row]:
        """Returns their chunks' vectors, once stored. Raises `ModelFailed`."""
        try:
            return await self._embed(documents, job)
        except Rejected:
            # If it takes nothing at all, no document is to blame.
            await self._model.for_documents.embed(["text"])
        if len(documents) == 1:
            return await self._embed_or_blame(documents[0], job)
        halves = documents[: len(documents) // 2], documents[len(documents) // 2 :]
        return [row for half in halves for row in await self.embed(half, job)]

    async def meanings_of(self, texts: Sequence[str]) -> arrays.Vectors:
        """As queries. One that is too long for the model is the mean of its parts."""
        encoder = self._model.for_queries
        parts = [[text] for text in texts]
        for place, text in enumerate(texts):
            if len(body := text.encode()) > self._model.spec.max_tokens // 2:
                [chunks] = await encoder.cut([Source("", body)], self._chunk_bytes)
                parts[place] = [chunk.input for chunk in chunks] or [text.strip()[:100]]
        every, size = [part for some in parts for part in some], encoder.batch_size
        batches = [await encoder.embed(every[at : at + size]) for at in range(0, len(every), size)]
        return arrays.means(list(map(self._checked, batches)), list(map(len, parts)))

    async def _embed_or_blame(self, document: Document, job: Job) -> list[Row]:
        """Once more, since the model may only just have recovered."""
        try:
            return await self._embed([document], job)
        except Rejected as rejection:
            failed = Layout(document.number, document.revision, (), (), str(rejection))
            await self._tables.save({}, [failed], self.recipe)
            return []

    async def _embed(self, documents: Sequence[Document], job: Job) -> list[Row]:
        encoder = self._model.for_documents
        sources = [Source(each.title, each.body or b"") for each in documents]
        cuts = await encoder.cut(sources, self._chunk_bytes)
        layouts = [await self._layout(*each) for each in zip(documents, cuts, strict=True)]
        known = await self._tables.vectors_of(
            [each.number for each in documents if each.number not in job.forced]
        )
        missing = _missing(layouts, known)
        texts = iter(missing)
        fresh: _Vectors = {}
        while batch := list(islice(texts, encoder.batch_size)):
            if fresh:  # Each batch is kept, whatever becomes of the next.
                await self._tables.save(fresh, [], self.recipe)
            if not job.is_wanted():
                return []
            vectors = arrays.packed(self._checked(await encoder.embed(batch)))
            pairs = zip(batch, vectors, strict=True)
            fresh = {owner: vector for text, vector in pairs for owner in missing[text]}
            known |= fresh
        rows = [
            Row(each.collection, each.number, each.revision, place, known[each.number, digest])
            for each, layout in zip(documents, layouts, strict=True)
            for place, digest in enumerate(layout.digests)
        ]
        self.expect(rows)
        await self._tables.save(fresh, layouts, self.recipe)
        return rows

    def expect(self, rows: Sequence[Row]) -> None:
        """Raises unless their vectors are as long as all the others."""
        for length in {arrays.dimensions_of(row.vector) for row in rows}:
            self._expect_length(length)

    def _expect_length(self, length: int) -> None:
        self.dimensions = self.dimensions or length
        if length != self.dimensions:
            raise ModelFailed(
                f"the model {self._model.spec.name!r} gave vectors of {length} dimensions, and "
                f"not of {self.dimensions}: if it has changed, set MDDB_EMBEDDING_DIMENSIONS to "
                "its new number, and every document is embedded again"
            )

    def _checked(self, vectors: arrays.Vectors) -> arrays.Vectors:
        self._expect_length(vectors.shape[1])
        return arrays.unit(vectors)

    async def _layout(self, document: Document, chunks: Sequence[Chunk]) -> Layout:
        if len(chunks) > chunking.MAX_CHUNKS:
            return Layout(document.number, document.revision, (), (), _TOO_MANY)
        digests = await map_cooperatively(lambda chunk: self._digest(chunk.input), chunks)
        return Layout(document.number, document.revision, chunks, digests)

    def _digest(self, text: str) -> bytes:
        return hashlib.blake2b(self._identity + text.encode(), digest_size=16).digest()


def _missing(layouts: Sequence[Layout], known: _Vectors) -> dict[str, list[tuple[int, bytes]]]:
    """Each text that has no vector yet, with the documents and digests that need it."""
    missing = defaultdict(list)
    for layout in layouts:
        for chunk, digest in zip(layout.chunks, layout.digests, strict=True):
            if (layout.document, digest) not in known:
                missing[chunk.input].append((layout.document, digest))
    return missing
