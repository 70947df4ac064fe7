"""Each collection's config and meta schema. Either may be set before it has any documents."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import orjson

from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.documents import check_name
from storage.errors import TooLarge
from storage.write import meta_schema
from storage.write.invalidation import CacheName
from storage.write.meta_schema import MetaSchema
from storage.write.writer import Writer

MAX_CONFIG_BYTES = 16 * 1024

Config = Mapping[str, Any]
"""A collection's settings. Storage acts on `max_revisions` and on the `SiteSettings`."""


class CollectionConfig(NamedTuple):
    """One collection's row of the table `collection_setup`."""

    config: Config | None = None
    meta_schema: str | None = None
    """The schema's JSON text, exactly as it was given."""


class CollectionConfigs:
    """Reads and writes the configs and meta schemas of collections."""

    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def get(self, collection: str) -> CollectionConfig:
        check_name("collection", collection)
        return await _read(self._database, collection)

    async def list_collections_with(self, column: Literal["config", "meta_schema"]) -> list[str]:
        """List the collections that have a config, or those that have a schema."""
        rows = await self._database.fetch(
            f"""SELECT collection FROM collection_setup
            WHERE {column} IS NOT NULL ORDER BY collection"""
        )
        return [name for (name,) in rows]

    async def configs(self, collections: Sequence[str]) -> dict[str, Config]:
        texts = await self._read_column("config", collections)
        return {name: orjson.loads(text) for name, text in texts.items()}

    async def schemas(self, collections: Sequence[str]) -> dict[str, str]:
        return await self._read_column("meta_schema", collections)

    async def configure(
        self, collection: str, revise: Callable[[Config | None], Config | None]
    ) -> None:
        """Replace the config with a function of the current one, atomically. None deletes it."""
        check_name("collection", collection)

        async def save(transaction: Transaction) -> None:
            await update_config(
                transaction, collection, lambda old: old._replace(config=revise(old.config))
            )
            await self._writer.caches.invalidate(transaction, CacheName.SITES)

        await self._writer.run(save)

    async def set_schema(self, collection: str, text: str) -> MetaSchema:
        """Set the schema for future writes. Existing documents are not validated."""
        schema = await asyncio.to_thread(meta_schema.parse, text)
        await self._update(collection, lambda old: old._replace(meta_schema=text))
        return schema

    async def delete_schema(self, collection: str) -> None:
        await self._update(collection, lambda old: old._replace(meta_schema=None))

    async def _update(
        self, collection: str, revise: Callable[[CollectionConfig], CollectionConfig]
    ) -> None:
        check_name("collection", collection)
        await self._writer.run(lambda transaction: update_config(transaction, collection, revise))

    async def _read_column(self, column: str, collections: Sequence[str]) -> dict[str, str]:
        rows = []
        for chunk in in_chunks(collections):
            rows += await self._database.fetch(
                f"""SELECT collection, {column} FROM collection_setup
                WHERE {column} IS NOT NULL AND collection IN ({placeholders(chunk)})
                ORDER BY collection""",
                chunk,
            )
        return dict(rows)


async def update_config(
    transaction: Transaction,
    collection: str,
    revise: Callable[[CollectionConfig], CollectionConfig],
) -> None:
    """Apply `revise` to a collection's row, inside the caller's transaction."""
    old = await _read(transaction, collection)
    if (new := revise(old)) == old:
        return
    config = None if new.config is None else orjson.dumps(new.config)
    if config and len(config) > MAX_CONFIG_BYTES:
        raise TooLarge(
            f"the config is {len(config):,} bytes long as JSON, and the limit is "
            f"{MAX_CONFIG_BYTES:,}"
        )
    await transaction.execute("DELETE FROM collection_setup WHERE collection = ?", (collection,))
    if new != CollectionConfig():
        max_revisions = (new.config or {}).get("max_revisions")
        await transaction.execute(
            "INSERT INTO collection_setup VALUES (?, ?, ?, ?)",
            (collection, max_revisions, new.meta_schema, config and config.decode()),
        )


async def _read(database: Reader, collection: str) -> CollectionConfig:
    rows = await database.fetch(
        "SELECT config, meta_schema FROM collection_setup WHERE collection = ?", (collection,)
    )
    config, meta_schema = rows[0] if rows else (None, None)
    return CollectionConfig(config and orjson.loads(config), meta_schema)
