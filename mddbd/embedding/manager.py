"""Which model the database's owner embeds with, if any."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from config.settings import Settings
from mddbd.embedding.local import LocalEncoder
from mddbd.embedding.providers import LOCAL, PrefixedSpec, spec_of
from mddbd.embedding.remote import RemoteEncoder
from storage.concurrency import run_shielded
from storage.errors import Invalid
from storage.semantic.index import VectorIndex
from storage.semantic.tables import EmbeddingConfigs
from storage.semantic.types import Model
from storage.store import Store
from storage.supervisor import supervised
from storage.write.invalidation import CacheName

logger = logging.getLogger(__name__)


class Embeddings:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.index: VectorIndex | None = None
        self.configs = EmbeddingConfigs(store.reader, store.writer)
        self._store = store
        self._chunk_bytes = settings.embedding_chunk_size
        self._of_the_settings = _spec_in(settings)
        self._open_index = AsyncExitStack()
        self._choosing = asyncio.Lock()
        self._is_closed = False

    @classmethod
    @asynccontextmanager
    async def open(cls, store: Store, settings: Settings) -> AsyncIterator[Self]:
        embeddings = cls(store, settings)
        async with supervised("embedding configs", embeddings._follow_other_replicas):
            try:
                await embeddings.reconsider()
                yield embeddings
            finally:
                embeddings._is_closed = True  # From here, no change of model opens an index.
                async with embeddings._choosing:  # One may be under way.
                    await embeddings._open_index.aclose()

    def required(self) -> VectorIndex:
        if self.index is None:
            raise Invalid(
                "no embedding provider configured: set MDDB_EMBEDDING_PROVIDER, which with the "
                "value local needs no account"
            )
        return self.index

    async def reconsider(self) -> None:
        """Call when the stored configs have changed."""
        await run_shielded(self._reconsider())

    async def _follow_other_replicas(self) -> None:
        topics, version = self._store.caches, 0
        while self._store.cluster:
            await topics.wait_past(CacheName.EMBEDDING_CONFIGS, version)
            await topics.until_caught_up()
            version = topics.version(CacheName.EMBEDDING_CONFIGS)
            await self.reconsider()

    async def _reconsider(self) -> None:
        async with self._choosing:
            spec = None if self._is_closed else await self._chosen()
            if spec == (self.index and self.index.model):
                return
            await self._open_index.aclose()
            self.index = None
            if spec:
                opening = VectorIndex.open(self._store, _model_of(spec), self._chunk_bytes)
                self.index = await self._open_index.enter_async_context(opening)

    async def _chosen(self) -> PrefixedSpec | None:
        for each in (await self.configs.every()).values():
            if each.is_default:
                try:
                    return spec_of(*each.choice)
                except Invalid as fault:  # The documents must stay within reach.
                    logger.warning(
                        "embedding is off, in spite of the config %r: %s", each.id, fault
                    )
                    return None
        return self._of_the_settings


def _spec_in(settings: Settings) -> PrefixedSpec | None:
    if settings.embedding_provider == "none":
        return None
    key = settings.embedding_api_key
    return spec_of(
        settings.embedding_provider,
        settings.embedding_model,
        settings.embedding_dimensions,
        settings.embedding_max_tokens,
        settings.embedding_api_url,
        key.get_secret_value() if key else None,
        settings.embedding_query_prefix,
        settings.embedding_document_prefix,
    )


def _model_of(spec: PrefixedSpec) -> Model:
    encoder = LocalEncoder if spec.provider == LOCAL else RemoteEncoder
    return Model(spec, encoder(spec, "document"), encoder(spec, "query"))
