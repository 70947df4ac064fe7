"""Registered webhooks. Each is a consumer of the change log, with a stored position of its own."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from storage.db.engine import Reader, Row, Transaction, placeholders
from storage.errors import TooLarge
from storage.write import commit
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

WebhookState = Literal["active", "retrying", "suspended"]


class WebhookOwner(NamedTuple):
    """The account whose read permission is checked before each delivery."""

    kind: Literal["user", "key", "local", "anyone", "lapsed"]
    """How the webhook was registered.

    `local` is a process with access to the database file. `anyone` is a client while authentication
    was off, and becomes `lapsed` once authentication is required.
    """
    name: str
    account: str
    """Distinguishes the owner from a later account of the same name."""


class DeliveryProgress(NamedTuple):
    """A webhook's delivery state. The field names are column names."""

    position: int = 0
    """Every event up to this position has been delivered or filtered out."""
    state: WebhookState = "active"
    failures: int = 0
    """The number of consecutive failed attempts."""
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
    owner: WebhookOwner
    progress: DeliveryProgress = DeliveryProgress()


class Webhooks:
    """The table of webhooks. `mddbd.workers.webhooks` delivers them."""

    def __init__(self, database: Reader, writer: Writer) -> None:
        self._database = database
        self._writer = writer

    async def list_all(self) -> list[Webhook]:
        rows = await self._database.fetch("SELECT * FROM webhooks ORDER BY created_at, id")
        return list(map(_from_row, rows))

    async def add(self, webhook: Webhook, limit: int) -> Webhook:
        """Register a webhook at the head of the change log. Raises `TooLarge` beyond `limit`."""

        async def add(transaction: Transaction) -> Webhook:
            [(count,)] = await transaction.fetch("SELECT count(*) FROM webhooks")
            if count >= limit:
                raise TooLarge(f"the limit is {limit:,} webhooks (MDDB_MAX_WEBHOOKS): delete one")
            added = webhook._replace(progress=DeliveryProgress(await commit.read_head(transaction)))
            await transaction.execute(
                f"INSERT INTO webhooks VALUES ({placeholders(_to_row(added))})", _to_row(added)
            )
            await self._writer.caches.invalidate(transaction, CacheName.WEBHOOKS)
            return added

        return await self._writer.run(add)

    async def delete(self, webhook_id: str) -> None:
        async def delete(transaction: Transaction) -> None:
            await transaction.execute("DELETE FROM webhooks WHERE id = ?", (webhook_id,))
            await self._writer.caches.invalidate(transaction, CacheName.WEBHOOKS)

        await self._writer.run(delete)

    async def save_progress(self, progress: Mapping[str, DeliveryProgress]) -> None:
        """Save the delivery progress of webhooks, by ID, in one commit."""
        columns = ", ".join(f"{name} = ?" for name in DeliveryProgress._fields)
        sql = f"UPDATE webhooks SET {columns} WHERE id = ?"
        rows = [(*fields, webhook_id) for webhook_id, fields in progress.items()]
        await self._writer.run(lambda transaction: transaction.execute_many(sql, rows))

    async def suspend_anonymous(self) -> None:
        """Suspend the webhooks that were registered while authentication was off.

        This is permanent, so that a process started without authentication does not deliver them.
        """
        where = "WHERE sponsor_kind = 'anyone'"
        if await self._database.fetch(f"SELECT 1 FROM webhooks {where}"):
            sql = f"UPDATE webhooks SET sponsor_kind = 'lapsed' {where}"
            await self._writer.run(lambda transaction: transaction.execute(sql))


def _to_row(webhook: Webhook) -> Row:
    webhook_id, url, events, *plain, owner, progress = webhook
    return (webhook_id, url, " ".join(events), *plain, *owner, *progress)


def _from_row(row: Row) -> Webhook:
    webhook_id, url, events, collection, secret, created_at = row[:6]
    owner, progress = WebhookOwner(*row[6:9]), DeliveryProgress(*row[9:])
    return Webhook(
        webhook_id, url, tuple(events.split()), collection, secret, created_at, owner, progress
    )
