"""Followers of the change log that live elsewhere, each with its own position."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from storage.db.engine import Reader, Row, Transaction, placeholders
from storage.errors import TooLarge
from storage.write import commit
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

State = Literal["active", "retrying", "suspended"]


class WebhookOwner(NamedTuple):
    """Whose right to read a webhook rests on."""

    kind: Literal["user", "key", "local", "anyone", "lapsed"]
    """`local` had the file itself. `anyone` came by an open port, and is `lapsed` once it shuts."""
    name: str
    account: str
    """Tells it from a later holder of the name."""


class Progress(NamedTuple):
    position: int = 0
    """Everything up to here has been delivered, or was not wanted."""
    state: State = "active"
    failures: int = 0
    """In a row."""
    last_error: str | None = None
    last_error_at: int | None = None
    last_delivered_at: int | None = None


class Webhook(NamedTuple):
    id: str
    url: str
    events: tuple[str, ...]
    collection: str | None
    secret: str | None
    created_at: int
    sponsor: WebhookOwner
    progress: Progress = Progress()


class Webhooks:
    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def every(self) -> list[Webhook]:
        rows = await self._database.fetch("SELECT * FROM webhooks ORDER BY created_at, id")
        return list(map(_webhook, rows))

    async def add(self, webhook: Webhook, most: int) -> Webhook:
        """It starts at the end of the log."""

        async def add(transaction: Transaction) -> Webhook:
            [(count,)] = await transaction.fetch("SELECT count(*) FROM webhooks")
            if count >= most:
                raise TooLarge(f"the limit is {most:,} webhooks (MDDB_MAX_WEBHOOKS): delete one")
            added = webhook._replace(progress=Progress(await commit.head_in(transaction)))
            await transaction.execute(
                f"INSERT INTO webhooks VALUES ({placeholders(_row(added))})", _row(added)
            )
            await self._writer.caches.announce(transaction, CacheName.WEBHOOKS)
            return added

        return await self._writer.run(add)

    async def delete(self, webhook_id: str) -> None:
        async def delete(transaction: Transaction) -> None:
            await transaction.execute("DELETE FROM webhooks WHERE id = ?", (webhook_id,))
            await self._writer.caches.announce(transaction, CacheName.WEBHOOKS)

        await self._writer.run(delete)

    async def save(self, progress: Mapping[str, Progress]) -> None:
        """By id."""
        columns = ", ".join(f"{name} = ?" for name in Progress._fields)
        sql = f"UPDATE webhooks SET {columns} WHERE id = ?"
        rows = [(*each, webhook_id) for webhook_id, each in progress.items()]
        await self._writer.run(lambda transaction: transaction.execute_many(sql, rows))

    async def lapse(self) -> None:
        """For good, so that a process which is started without auth sends them nothing either."""
        where = "WHERE sponsor_kind = 'anyone'"
        if await self._database.fetch(f"SELECT 1 FROM webhooks {where}"):
            sql = f"UPDATE webhooks SET sponsor_kind = 'lapsed' {where}"
            await self._writer.run(lambda transaction: transaction.execute(sql))


def _row(webhook: Webhook) -> Row:
    webhook_id, url, events, *plain, sponsor, progress = webhook
    return (webhook_id, url, " ".join(events), *plain, *sponsor, *progress)


def _webhook(row: Row) -> Webhook:
    webhook_id, url, events, collection, secret, created_at = row[:6]
    sponsor, progress = WebhookOwner(*row[6:9]), Progress(*row[9:])
    return Webhook(
        webhook_id, url, tuple(events.split()), collection, secret, created_at, sponsor, progress
    )
