"""Choose the embedding model, from the stored configs or the settings, and run its index."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self

from config.settings import Settings
from mddbd.embedding.local import LocalEncoder
from mddbd.embedding.providers import LOCAL, PrefixedSpec, resolve_spec
from mddbd.embedding.remote import RemoteEncoder
from storage.concurrency import run_shielded
from storage.db.file_locks import side_path
from storage.errors import Invalid
from storage.semantic import checkpoint
from storage.semantic.index import VectorIndex
from storage.semantic.tables import EmbeddingConfigs
from storage.semantic.types import EmbeddingModel
from storage.store import Store
from storage.supervisor import supervised
from storage.write.invalidation import CacheName

logger = logging.getLogger(__name__)


class EmbeddingManager:
    """Owns the vector index of the chosen model, and replaces it when the choice changes."""

    def __init__(self, store: Store, settings: Settings, erases_history: bool) -> None:
        self.index: VectorIndex | None = None
        """The open vector index. None while no model is configured."""
        self.configs = EmbeddingConfigs(store.reader, store.writer)
        self._store = store
        self._erases_history = erases_history
        self._chunk_bytes = settings.embedding_chunk_size
        self._checkpoint_path = side_path(settings.local_path, ".derived") / "vectors.checkpoint"
        self._spec_from_settings = _read_spec(settings)
        self._open_index = AsyncExitStack()
        self._reload_lock = asyncio.Lock()
        self._is_closed = False

    @classmethod
    @asynccontextmanager
    async def open(
        cls, store: Store, settings: Settings, *, erases_history: bool
    ) -> AsyncIterator[Self]:
        embeddings = cls(store, settings, erases_history)
        async with supervised("embedding configs", embeddings._follow_other_replicas):
            try:
                await embeddings.reload()
                yield embeddings
            finally:
                embeddings._is_closed = True  # No later change of model opens an index.
                async with embeddings._reload_lock:  # A change of model may be in progress.
                    await embeddings._open_index.aclose()

    def require_index(self) -> VectorIndex:
        """Return the vector index. Raises `Invalid` if no model is configured."""
        if self.index is None:
            raise Invalid(
                "no embedding provider configured: set MDDB_EMBEDDING_PROVIDER, which with the "
                "value local needs no account"
            )
        return self.index

    async def reload(self) -> None:
        """Choose the model again, and reopen the index if it differs. Call when configs change."""
        await run_shielded(self._reload())

    async def _follow_other_replicas(self) -> None:
        caches, version = self._store.caches, 0
        while self._store.cluster:
            await caches.wait_past(CacheName.EMBEDDING_CONFIGS, version)
            await caches.catch_up_with_retry()
            version = caches.version(CacheName.EMBEDDING_CONFIGS)
            await self.reload()

    async def _reload(self) -> None:
        async with self._reload_lock:
            spec = None if self._is_closed else await self._choose_spec()
            if self.index and spec == self.index.model:
                return
            await self._open_index.aclose()
            self.index = None
            if spec:
                opening = VectorIndex.open(
                    self._store, _create_model(spec), self._chunk_bytes, self._checkpoint_path
                )
                self.index = await self._open_index.enter_async_context(opening)
            elif self._erases_history and not self._is_closed:
                with suppress(OSError):  # With no index, no purge would reach the checkpoint.
                    await asyncio.to_thread(checkpoint.delete, self._checkpoint_path)

    async def _choose_spec(self) -> PrefixedSpec | None:
        for config in (await self.configs.list_all()).values():
            if config.is_default:
                try:
                    return resolve_spec(*config.spec_arguments)
                except Invalid as error:  # A bad config must not keep the database from opening.
                    logger.warning(
                        "embedding is off, because the default config %r is invalid: %s",
                        config.id,
                        error,
                    )
                    return None
        return self._spec_from_settings


def _read_spec(settings: Settings) -> PrefixedSpec | None:
    if settings.embedding_provider == "none":
        return None
    key = settings.embedding_api_key
    return resolve_spec(
        settings.embedding_provider,
        settings.embedding_model,
        settings.embedding_dimensions,
        settings.embedding_max_tokens,
        settings.embedding_api_url,
        key.get_secret_value() if key else None,
        settings.embedding_query_prefix,
        settings.embedding_document_prefix,
    )


def _create_model(spec: PrefixedSpec) -> EmbeddingModel:
    encoder = LocalEncoder if spec.provider == LOCAL else RemoteEncoder
    return EmbeddingModel(spec, encoder(spec, "document"), encoder(spec, "query"))
