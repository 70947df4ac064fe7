"""The watcher, which keeps one collection in sync with its folder.

Its loop lists the files, compares them with the stored file states, syncs the differences, and
waits for an event or for the next periodic scan.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Set
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from storage.db.engine import Reader
from storage.errors import Failure, Unavailable
from storage.folders import gitignore, state
from storage.folders.commit_finder import WorkTreeCommitFinder
from storage.folders.reconciler import Reconciler
from storage.folders.scan import Listing, is_within
from storage.folders.state import Folder, FolderState
from storage.folders.sync import SyncPass
from storage.folders.write_back_hook import WriteBackHook
from storage.options import StoreOptions
from storage.supervisor import Watchdog
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 0.3
"""Documents are deleted only once no further file has disappeared for this long."""
_RETRY_SECONDS = 0.5
_RULE_POLL_SECONDS = 0.5
"""How often to check the ignore rules that lie outside the folder or in `.git`."""
_POLL_PAUSE_FACTOR = 10
"""The pause between scans, as a multiple of a scan's duration, when there are no events."""
_RESCAN_PAUSE_FACTOR = 100
"""The pause between periodic scans, as a multiple of a scan's duration, with working events."""

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class Watcher:
    """Syncs one folder's changes into its collection."""

    def __init__(
        self,
        folder: Folder,
        database: Reader,
        writer: Writer,
        write_back_hook: WriteBackHook,
        options: StoreOptions,
    ) -> None:
        self._folder = folder
        self._database = database
        self._commits = WorkTreeCommitFinder(folder.tree)
        self._reconciler = Reconciler(folder, database, writer, options, self._commits)
        self._has_new_head = False
        """Whether git's `HEAD` has moved since the last full scan."""
        self._write_back_hook = write_back_hook
        self._options = options
        self._events = folder.events
        self._stop = threading.Event()
        self._unsettled: Set[str] = set()
        self._removed: Set[str] = set()
        self._rule_sources: dict[Path, str] = {}
        self._last_removal_at = 0.0
        self._scanned_at = 0.0
        self._scan_seconds = 0.0

    async def run(self) -> None:
        """Run until cancelled. An unexpected error is left to the supervisor."""
        self._events.request_scan()
        try:
            while True:
                try:
                    await self._catch_up()
                except Exception as error:
                    self._set_state(FolderState.FAILING, error)
                    if not isinstance(error, Failure):
                        raise
                    await asyncio.sleep(_RETRY_SECONDS)
                pause = self._seconds_to_next_scan()
                await self._wait(
                    min(pause, _GRACE_SECONDS) if self._removed or self._unsettled else pause
                )
        finally:
            self._stop.set()
            self._folder.rules_applied.set()
            self._folder.scanned.set()
            await self._events.stop()

    async def _wait(self, seconds: float) -> None:
        """Wait that long at most for an event, a change to the ignore rules, or a git commit."""
        deadline = time.monotonic() + seconds
        while True:
            remaining = deadline - time.monotonic()
            has_event = await self._events.wait(min(remaining, _RULE_POLL_SECONDS))
            sources = self._rule_sources | self._commits.sources
            if await _read_folder(gitignore.have_changed, sources):
                self._events.request_scan()
                return
            if has_event or remaining <= _RULE_POLL_SECONDS:
                return

    def _seconds_to_next_scan(self) -> float:
        if self._events.is_listening and self._folder.state is FolderState.WATCHING:
            pause = max(self._options.rescan_interval, self._scan_seconds * _RESCAN_PAUSE_FACTOR)
        else:
            pause = max(_RETRY_SECONDS, self._scan_seconds * _POLL_PAUSE_FACTOR)
        return self._scanned_at + pause - time.monotonic()

    async def _catch_up(self) -> None:
        """Sync the paths that events reported, or scan the whole folder if that is due."""
        folder, changed_paths = self._folder, self._events.pop_changes()
        if self._events.is_root_replaced:
            self._events.is_root_replaced, folder.identity = False, None
        if (
            changed_paths is not None
            and folder.state is FolderState.WATCHING
            and self._seconds_to_next_scan() > 0
        ):
            # Links are always checked, since an event names only the link's target.
            paths = {*changed_paths, *folder.linked_files, *self._unsettled, *self._removed}
            listing = await _read_folder(folder.tree.list, paths, self._stop)
            self._rule_sources = listing.rule_sources | self._rule_sources
            # Polling would miss a change that this listing saw, if it is reverted at once.
            if not listing.rule_sources.items() <= self._rule_sources.items():
                self._events.request_scan()
            if await _read_folder(folder.is_present):
                await self._sync(listing, paths)
                kept = self._events.folders
                if not kept.isdisjoint(paths):
                    kept = {path for path in kept if not is_within(path, paths)}
                await self._events.watch(listing.folders | kept)
                return
        await self._scan()

    async def _scan(self) -> None:
        folder = self._folder
        started = time.monotonic()
        identity = await _read_folder(folder.tree.identity)
        listing = await _read_folder(folder.tree.list, None, self._stop)
        self._rule_sources = listing.rule_sources
        self._scanned_at = time.monotonic()
        self._scan_seconds = self._scanned_at - started
        if identity is not None and (error := listing.errors.get("")):
            raise Unavailable(error)
        if identity is None or (
            identity != folder.identity and await self._looks_unmounted(listing)
        ):
            folder.identity, self._removed, self._unsettled = None, set(), set()
            self._set_state(FolderState.MISSING)
            await self._events.stop()
            return
        if identity != folder.identity:
            folder.identity = identity
            self._set_state(FolderState.SCANNING)
            await self._events.stop()
        if await self._write_back_hook.recover(folder, listing.staged):
            listing = await _read_folder(folder.tree.list, None, self._stop)
        await self._sync(listing, None)
        self._set_state(FolderState.WATCHING)
        await self._events.watch(listing.folders)

    async def _looks_unmounted(self, listing: Listing) -> bool:
        """Whether the root looks like an unmounted mount point: all files gone, with no events."""
        has_unusable_rules = not listing.folders.isdisjoint(listing.errors)
        if listing.signatures or listing.staged or listing.ignored_count or has_unusable_rules:
            return False
        return await state.has_any(self._database, self._folder.collection)

    async def _sync(self, listing: Listing, paths: Set[str] | None) -> None:
        has_new_head = False
        if paths is None or await asyncio.to_thread(gitignore.have_changed, self._commits.sources):
            has_new_head = await self._commits.refresh()
        if has_new_head and paths is not None:
            self._events.request_scan()
        self._has_new_head |= has_new_head
        sync_pass = await self._reconciler.sync(listing, paths, has_new_head=self._has_new_head)
        self._has_new_head &= paths is not None
        self._unsettled = sync_pass.unsettled
        await self._remove_after_grace(sync_pass)

    async def _remove_after_grace(self, sync_pass: SyncPass) -> None:
        """Delete the documents of removed files after a grace period.

        An editor may be about to put the file back, or the whole folder may be disappearing.
        """
        if not sync_pass.removed <= self._removed:
            self._last_removal_at = time.monotonic()
        self._removed = sync_pass.removed
        is_quiet = time.monotonic() - self._last_removal_at >= _GRACE_SECONDS
        if is_quiet or self._folder.state is FolderState.SCANNING:
            await self._reconciler.remove(sync_pass)
            self._removed = set()

    def _set_state(self, new_state: FolderState, error: Exception | None = None) -> None:
        folder = self._folder
        has_changed = new_state is not folder.state
        folder.state, folder.error = new_state, str(error) if error else None
        if new_state is not FolderState.SCANNING:
            folder.rules_applied.set()
            folder.scanned.set()
            if has_changed and folder.notice:
                logger.warning("%s", folder.notice)


async def _read_folder(read: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Run a blocking read of the folder, which never returns if its network mount hangs."""
    with Watchdog("folder watcher"):
        return await asyncio.to_thread(read, *arguments)
