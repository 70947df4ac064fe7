"""The record of the backups that a database has made of itself, which all replicas share.

Only this record, and never a file's name, marks a backup as scheduled and so as safe to delete. Its
rows carry the database's identity, so that a copy does not claim the backups of its original. One
row describes no file: the schedule's last failure.
"""

from typing import Literal, NamedTuple

from storage.db.engine import Reader, Transaction
from storage.options import StoreOptions
from storage.write.writer import Writer

BackupKind = Literal["manual", "scheduled"]

_MAX_MANUAL_ROWS = 100
_IS_OWN = "identity = (SELECT identity FROM store)"


class RecordedBackup(NamedTuple):
    """A backup's file as it was made."""

    name: str
    size: int
    modified_at: int


class Schedule(NamedTuple):
    """How often backups are made, in seconds or 0 for never, and how many of them are kept."""

    interval: float = 0
    keep: int = 7


class BackupHistory:
    """The tables `backup_history` and `backup_schedule`."""

    def __init__(self, database: Reader, writer: Writer, options: StoreOptions) -> None:
        self._database = database
        self._writer = writer
        self._clock = options.clock

    async def latest_times(self) -> dict[str, float]:
        """Return the latest time of each `BackupKind`, of `failed` and of `configured`."""
        rows = await self._database.fetch(
            f"""SELECT kind, max(at) FROM backup_history WHERE {_IS_OWN} GROUP BY kind
            UNION ALL SELECT 'configured', changed_at FROM backup_schedule"""
        )
        return dict(rows)

    async def list_scheduled(self) -> list[RecordedBackup]:
        """List the scheduled backups, the last one made first."""
        rows = await self._database.fetch(
            f"""SELECT name, size, modified_at FROM backup_history
            WHERE kind = 'scheduled' AND {_IS_OWN} ORDER BY number DESC"""
        )
        return [RecordedBackup(*row) for row in rows]

    async def add(self, backup: RecordedBackup, kind: BackupKind, started_at: float) -> None:
        async def add(transaction: Transaction) -> None:
            await _replace(transaction, backup, kind, started_at)
            if kind == "scheduled":
                await transaction.execute("DELETE FROM backup_history WHERE kind = 'failed'")
            await transaction.execute(
                f"""DELETE FROM backup_history WHERE kind = 'manual' AND number NOT IN
                (SELECT number FROM backup_history WHERE kind = 'manual'
                ORDER BY number DESC LIMIT {_MAX_MANUAL_ROWS})"""
            )

        await self._writer.run(add)

    async def add_failure(self) -> None:
        nothing, now = RecordedBackup("", 0, 0), self._clock()
        await self._writer.run(lambda transaction: _replace(transaction, nothing, "failed", now))

    async def load_schedule(self) -> Schedule:
        rows = await self._database.fetch("SELECT interval_seconds, keep FROM backup_schedule")
        return Schedule(*rows[0]) if rows else Schedule()

    async def save_schedule(self, schedule: Schedule) -> None:
        """Store a schedule, and forget any failure of the last one."""
        row = (float(schedule.interval), schedule.keep, float(self._clock()))

        async def save(transaction: Transaction) -> None:
            await transaction.execute("DELETE FROM backup_history WHERE kind = 'failed'")
            await transaction.execute("DELETE FROM backup_schedule")
            await transaction.execute("INSERT INTO backup_schedule VALUES (?, ?, ?)", row)

        await self._writer.run(save)

    async def remove(self, name: str) -> None:
        await self._writer.run(lambda transaction: _delete(transaction, name))


async def _replace(transaction: Transaction, backup: RecordedBackup, kind: str, at: float) -> None:
    await _delete(transaction, backup.name)
    await transaction.execute(
        """INSERT INTO backup_history VALUES (
        (SELECT coalesce(max(number), 0) + 1 FROM backup_history), (SELECT identity FROM store),
        ?, ?, ?, ?, ?)""",
        (kind, float(at), *backup),
    )


async def _delete(transaction: Transaction, name: str) -> None:
    await transaction.execute("DELETE FROM backup_history WHERE name = ?", (name,))
