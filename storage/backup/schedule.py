"""Scheduled backups: when the next one is due, which to delete, and whether they are healthy."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple

from storage.backup.backups import Backups
from storage.errors import Failure
from storage.options import StoreOptions

logger = logging.getLogger(__name__)

LEADER_LOCK = "backups"

_MAX_RETRY_SECONDS = 300
_MAX_SLEEP_SECONDS = 60
"""A timer stops while the machine sleeps, so the clock is read again this often."""
_MIN_GRACE_SECONDS = 60


class BackupStatus(NamedTuple):
    """The state of a database's backups. Without a schedule, they are never overdue or failing."""

    last_good_at: float | None
    """The Unix time at which the newest verified backup, scheduled or not, was started."""
    is_overdue: bool
    is_failing: bool


class BackupSchedule:
    """Makes a backup at each interval. Its state is in the database, so a restart loses none."""

    def __init__(self, backups: Backups, options: StoreOptions) -> None:
        self._backups = backups
        self._options = options
        self._started_at = options.clock()
        self._has_unsaved_failure = False

    async def status(self) -> BackupStatus:
        times = await self._backups.history.latest_times()
        last_good_at = max((times[kind] for kind in times if kind != "failed"), default=None)
        if not (interval := self._options.backup_interval):
            return BackupStatus(last_good_at, is_overdue=False, is_failing=False)
        age = self._options.clock() - (last_good_at or self._started_at)
        is_overdue = age > interval + max(interval / 2, _MIN_GRACE_SECONDS)
        return BackupStatus(
            last_good_at, is_overdue, "failed" in times or self._has_unsaved_failure
        )

    async def run(self) -> None:
        """Make backups until cancelled. Only the holder of `LEADER_LOCK` may run this."""
        while interval := self._options.backup_interval:
            last = (await self._backups.history.latest_times()).get("scheduled")
            # A time in the future, after the clock was set back, must not postpone every backup.
            if last is not None and 0 <= (age := self._options.clock() - last) < interval:
                self._has_unsaved_failure = False  # Another replica may have succeeded.
                await asyncio.sleep(min(interval - age, _MAX_SLEEP_SECONDS))
                continue
            try:
                await self.back_up()
            except Failure as failure:
                logger.error("the scheduled backup failed: %s", failure)
                self._has_unsaved_failure = True
                with suppress(Failure):  # The database may be on the same full disk.
                    await self._backups.history.add_failure()
                    self._has_unsaved_failure = False
                await asyncio.sleep(min(interval, _MAX_RETRY_SECONDS))

    async def back_up(self) -> None:
        """Make a scheduled backup, and only then delete those beyond the number to keep."""
        backup = await self._backups.create(kind="scheduled")
        self._has_unsaved_failure = False
        logger.info("made the scheduled backup %r", str(backup.path))
        for old in (await self._backups.history.list_scheduled())[self._options.backup_keep :]:
            await self._backups.delete_if_unchanged(old)
