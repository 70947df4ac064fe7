"""The local embedding provider: an encoder whose model runs in a worker process."""

from collections.abc import Sequence

from mddbd.embedding import local_worker
from mddbd.embedding.local_worker import ChunkRequest, EmbedRequest, LocalModelSpec
from mddbd.embedding.providers import PrefixedSpec, Purpose
from mddbd.inference.local import LocalModel
from storage.semantic.arrays import Vectors
from storage.semantic.chunking import Chunk, ChunkSource

_QUERY_TIMEOUT_SECONDS = 30
_IDLE_SECONDS = 60
"""The document worker stops after this long idle, to free its memory. The query worker stays."""
_MAX_QUEUED_REQUESTS = 256


class LocalEncoder:
    """Chunks and embeds texts with a local model."""

    batch_size = 32

    def __init__(self, spec: PrefixedSpec, purpose: Purpose) -> None:
        is_background = purpose == "document"
        self._spec = LocalModelSpec(spec.name, spec.max_tokens, is_background)
        self._prefix = spec.prefix_for(purpose)
        self._seconds = None if is_background else _QUERY_TIMEOUT_SECONDS
        self._model = LocalModel(
            spec.name,
            local_worker.__name__,
            worker_name="local embedding model",
            max_queued=_MAX_QUEUED_REQUESTS,
            idle_seconds=_IDLE_SECONDS if is_background else None,
        )

    async def chunk(self, sources: Sequence[ChunkSource], text_bytes: int) -> list[list[Chunk]]:
        request = ChunkRequest(self._spec, list(sources), text_bytes, self._prefix)
        return list(await self._model.request(request, self._seconds))

    async def embed(self, texts: Sequence[str]) -> Vectors:
        request = EmbedRequest(self._spec, [self._prefix + text for text in texts])
        vectors: Vectors = await self._model.request(request, self._seconds)
        return vectors

    async def close(self) -> None:
        await self._model.close()
