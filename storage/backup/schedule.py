"""Scheduled backups: when the next one is due, which to delete, and whether they are healthy."""

import logging
from contextlib import suppress
from typing import NamedTuple, get_args

from storage.backup.backups import Backups
from storage.backup.history import BackupKind, Schedule
from storage.concurrency import Signal, wait_at_most
from storage.errors import Failure
from storage.options import StoreOptions

logger = logging.getLogger(__name__)

LEADER_LOCK = "backups"

_GOOD_KINDS = frozenset(get_args(BackupKind))
_MAX_RETRY_SECONDS = 300
_MAX_SLEEP_SECONDS = 60
"""A timer stops while the machine sleeps, and another replica may change the schedule."""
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
        self.last_error = ""
        """Why this process's last scheduled backup failed, if it did."""
        self._backups = backups
        self._options = options
        self._started_at = options.clock()
        self._has_unsaved_failure = False
        self._changes = 0
        self._changed = Signal()

    async def load(self) -> Schedule:
        """Return the schedule in force: the stored one, except for what the options set."""
        stored, interval = (
            await self._backups.history.load_schedule(),
            self._options.backup_interval,
        )
        return Schedule(
            stored.interval if interval is None else interval,
            self._options.backup_keep or stored.keep,
        )

    async def save(self, schedule: Schedule) -> None:
        """Store a schedule. It applies at once here, and within a minute on another replica."""
        await self._backups.history.save_schedule(schedule)
        self._has_unsaved_failure = False
        self._changes += 1
        self._changed.notify_all()

    async def status(self) -> BackupStatus:
        times = await self._backups.history.latest_times()
        last_good_at = max((times[kind] for kind in times.keys() & _GOOD_KINDS), default=None)
        if not (interval := (await self.load()).interval):
            return BackupStatus(last_good_at, is_overdue=False, is_failing=False)
        now, grace = self._options.clock(), max(interval / 2, _MIN_GRACE_SECONDS)
        due_at = max((last_good_at or self._started_at) + interval, times.get("configured", 0))
        return BackupStatus(
            last_good_at, now > due_at + grace, "failed" in times or self._has_unsaved_failure
        )

    async def next_time(self) -> float | None:
        """Return when the next backup is due, which is now at the earliest. None if none is."""
        seconds = await self._seconds_until_due((await self.load()).interval)
        return None if seconds is None else self._options.clock() + seconds

    async def run(self) -> None:
        """Make backups until cancelled. Only the holder of `LEADER_LOCK` may run this."""
        while True:
            changes, interval = self._changes, (await self.load()).interval
            if (seconds := await self._seconds_until_due(interval)) != 0:
                self._has_unsaved_failure = False  # Another replica may have succeeded.
                await self._sleep(min(seconds or _MAX_SLEEP_SECONDS, _MAX_SLEEP_SECONDS), changes)
                continue
            try:
                await self.back_up()
            except Failure as failure:
                logger.error("the scheduled backup failed: %s", failure)
                self._has_unsaved_failure, self.last_error = True, str(failure)
                with suppress(Failure):  # The database may be on the same full disk.
                    await self._backups.history.add_failure()
                    self._has_unsaved_failure = False
                await self._sleep(min(interval, _MAX_RETRY_SECONDS), changes)

    async def back_up(self) -> None:
        """Make a scheduled backup, and only then delete those beyond the number to keep."""
        backup = await self._backups.create(kind="scheduled")
        self._has_unsaved_failure, self.last_error = False, ""
        logger.info("made the scheduled backup %r", str(backup.path))
        keep = (await self.load()).keep
        for old in (await self._backups.history.list_scheduled())[keep:]:
            await self._backups.delete_if_unchanged(old)

    async def _seconds_until_due(self, interval: float) -> float | None:
        if not interval:
            return None
        last = (await self._backups.history.latest_times()).get("scheduled")
        # A time in the future, after the clock was set back, must not postpone every backup.
        if last is not None and 0 <= (age := self._options.clock() - last) < interval:
            return interval - age
        return 0

    async def _sleep(self, seconds: float, changes: int) -> None:
        """Sleep, unless the schedule changes or has changed since that count was read."""
        await wait_at_most(seconds, self._changed.wait_until(lambda: self._changes != changes))
