"""Chunk and embed documents, sending the model only the chunks that have no stored vector."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import chain, islice
from typing import NamedTuple

from storage.concurrency import map_cooperatively
from storage.documents import Document
from storage.semantic import arrays, chunking
from storage.semantic.chunking import Chunk, ChunkSource
from storage.semantic.tables import ChunkLayout, VectorRow, VectorTables
from storage.semantic.types import EmbeddingModel, InputRejected, ModelFailed

_StoredVectors = dict[tuple[int, bytes], bytes]
"""Serialized vectors, by document number and chunk digest."""
_TOO_MANY_CHUNKS = (
    f"it has more than {chunking.MAX_CHUNKS:,} chunks: split it into several documents"
)


class EmbeddingJob(NamedTuple):
    """The options of one call of `Embedder.embed`."""

    forced: Collection[int]
    """The documents whose unchanged chunks are embedded again too."""
    is_wanted: Callable[[], bool]
    """Returns False once the documents have changed or been deleted, which stops the job."""


class Embedder:
    """Embeds documents and queries with one model, and stores the documents' vectors."""

    def __init__(self, model: EmbeddingModel, tables: VectorTables, chunk_bytes: int) -> None:
        self._model = model
        self._tables = tables
        self._chunk_bytes = chunk_bytes
        self._identity = model.spec.identity
        self.fingerprint = self._digest(
            f"{chunking.VERSION} {chunk_bytes} {model.spec.max_tokens}"
        ).hex()
        """Identifies the model and the chunking parameters. If it changes, all is chunked again."""
        self.dimensions = model.spec.dimensions
        """The length of the vectors. None until it is configured or a vector has been seen."""

    async def embed(self, documents: Sequence[Document], job: EmbeddingJob) -> list[VectorRow]:
        """Embed the documents, store their vectors and return them. Raises `ModelFailed`.

        A group that the model rejects is bisected, to find the document that causes it.
        """
        try:
            return await self._embed(documents, job)
        except InputRejected:
            # Probe the model: if it rejects every input, no document is the cause.
            await self._model.for_documents.embed(["text"])
        if len(documents) == 1:
            return await self._embed_or_record_failure(documents[0], job)
        halves = documents[: len(documents) // 2], documents[len(documents) // 2 :]
        return [row for half in halves for row in await self.embed(half, job)]

    async def embed_queries(self, texts: Sequence[str]) -> arrays.Vectors:
        """Embed query texts. A text that is too long for the model gets the mean of its chunks."""
        encoder = self._model.for_queries
        parts = [[text] for text in texts]
        for index, text in enumerate(texts):
            if len(body := text.encode()) > self._model.spec.max_tokens // 2:
                [chunks] = await encoder.chunk([ChunkSource("", body)], self._chunk_bytes)
                parts[index] = [chunk.input for chunk in chunks] or [text.strip()[:100]]
        inputs, size = list(chain.from_iterable(parts)), encoder.batch_size
        batches = [
            await encoder.embed(inputs[start : start + size])
            for start in range(0, len(inputs), size)
        ]
        return arrays.mean_pool(
            list(map(self._check_and_normalize, batches)), list(map(len, parts))
        )

    async def _embed_or_record_failure(
        self, document: Document, job: EmbeddingJob
    ) -> list[VectorRow]:
        """Retry once, since the model may have just recovered, and record a second rejection."""
        try:
            return await self._embed([document], job)
        except InputRejected as rejection:
            failed = ChunkLayout(document.number, document.revision, (), (), str(rejection))
            await self._tables.save({}, [failed], self.fingerprint)
            return []

    async def _embed(self, documents: Sequence[Document], job: EmbeddingJob) -> list[VectorRow]:
        encoder = self._model.for_documents
        sources = [
            ChunkSource(document.title, document.body or b"", document.packed_model)
            for document in documents
        ]
        chunk_lists = await encoder.chunk(sources, self._chunk_bytes)
        layouts = [
            await self._build_layout(document, chunks)
            for document, chunks in zip(documents, chunk_lists, strict=True)
        ]
        known = await self._tables.load_vectors(
            [document.number for document in documents if document.number not in job.forced]
        )
        missing = _find_missing(layouts, known)
        texts = iter(missing)
        fresh: _StoredVectors = {}
        while batch := list(islice(texts, encoder.batch_size)):
            if fresh:  # Save each batch, so that a later failure does not lose it.
                await self._tables.save(fresh, [], self.fingerprint)
            if not job.is_wanted():
                return []
            vectors = arrays.serialize(self._check_and_normalize(await encoder.embed(batch)))
            pairs = zip(batch, vectors, strict=True)
            fresh = {owner: vector for text, vector in pairs for owner in missing[text]}
            known |= fresh
        rows = [
            VectorRow(
                document.collection,
                document.number,
                document.revision,
                index,
                known[document.number, digest],
            )
            for document, layout in zip(documents, layouts, strict=True)
            for index, digest in enumerate(layout.digests)
        ]
        self.check_dimensions(rows)
        await self._tables.save(fresh, layouts, self.fingerprint)
        return rows

    def check_dimensions(self, rows: Sequence[VectorRow]) -> None:
        """Raise `ModelFailed` unless the rows' vectors have the same length as all others."""
        for length in {arrays.count_dimensions(row.vector) for row in rows}:
            self.check_length(length)

    def check_length(self, length: int) -> None:
        """Raise `ModelFailed` unless all vectors so far have that length."""
        self.dimensions = self.dimensions or length
        if length != self.dimensions:
            raise ModelFailed(
                f"the model {self._model.spec.name!r} gave vectors of {length} dimensions, and "
                f"not of {self.dimensions}: if it has changed, set MDDB_EMBEDDING_DIMENSIONS to "
                "its new number, and every document is embedded again"
            )

    def _check_and_normalize(self, vectors: arrays.Vectors) -> arrays.Vectors:
        self.check_length(vectors.shape[1])
        return arrays.normalize(vectors)

    async def _build_layout(self, document: Document, chunks: Sequence[Chunk]) -> ChunkLayout:
        if len(chunks) > chunking.MAX_CHUNKS:
            return ChunkLayout(document.number, document.revision, (), (), _TOO_MANY_CHUNKS)
        digests = await map_cooperatively(lambda chunk: self._digest(chunk.input), chunks)
        return ChunkLayout(document.number, document.revision, chunks, digests)

    def _digest(self, text: str) -> bytes:
        """Hash a text with the model's identity.

        The result is stored, so any change here makes every database embed its documents again.
        """
        return hashlib.blake2b(self._identity + text.encode(), digest_size=16).digest()


def _find_missing(
    layouts: Sequence[ChunkLayout], known: _StoredVectors
) -> dict[str, list[tuple[int, bytes]]]:
    """Map each input that has no stored vector to the documents and digests that need it."""
    missing = defaultdict(list)
    for layout in layouts:
        for chunk, digest in zip(layout.chunks, layout.digests, strict=True):
            if (layout.document, digest) not in known:
                missing[chunk.input].append((layout.document, digest))
    return missing
