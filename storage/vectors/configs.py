"""Stored choices of a model. The default one comes before the settings."""

from collections.abc import Callable
from typing import NamedTuple

from storage.engines.engine import Reader, Transaction
from storage.errors import TooLarge
from storage.writer import Writer
from storage.writing.topics import Topic

MAX_CONFIGS = 100

_Text = str | None
_Choice = tuple[str, _Text, int | None, int | None, _Text, _Text, _Text, _Text]


class EmbeddingConfig(NamedTuple):
    id: str
    name: str
    provider: str
    model: str | None
    dimensions: int | None
    max_tokens: int | None
    api_url: str | None
    api_key: str | None
    is_default: bool
    created_at: int
    query_prefix: str | None = None
    document_prefix: str | None = None

    @property
    def choice(self) -> _Choice:
        return (
            self.provider,
            self.model,
            self.dimensions,
            self.max_tokens,
            self.api_url,
            self.api_key,
            self.query_prefix,
            self.document_prefix,
        )


ById = dict[str, EmbeddingConfig]


class EmbeddingConfigs:
    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def every(self) -> ById:
        return await _read(self._database)

    async def change(self, revise: Callable[[ById], ById]) -> ById:
        async def change(transaction: Transaction) -> ById:
            if len(configs := revise(await _read(transaction))) > MAX_CONFIGS:
                raise TooLarge(f"there may be {MAX_CONFIGS} embedding configs: delete one first")
            await transaction.execute("DELETE FROM embedding_configs")
            await transaction.execute_many(
                "INSERT INTO embedding_configs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                list(configs.values()),
            )
            await self._writer.topics.announce(transaction, Topic.EMBEDDING_CONFIGS)
            return configs

        return await self._writer.run(change)


async def _read(database: Reader) -> ById:
    rows = await database.fetch("SELECT * FROM embedding_configs ORDER BY id")
    configs = map(EmbeddingConfig._make, rows)
    return {each.id: each._replace(is_default=bool(each.is_default)) for each in configs}
