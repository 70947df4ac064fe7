"""Keeps one collection in step with its folder: look, compare with the ledger, take in, wait."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterable, Set
from functools import partial
from pathlib import Path

from storage.concurrency import map_cooperatively, offload_if
from storage.db.engine import Reader
from storage.documents import WriteResult
from storage.errors import Failure, Unavailable
from storage.files import NO_STAMP
from storage.folders import gitignore, state
from storage.folders.ignored import IgnoredDocuments
from storage.folders.scan import Listing, is_within
from storage.folders.state import FileState, Folder, State
from storage.folders.sync import BATCH_FILES, SyncPass
from storage.folders.write_back import WriteBackHook
from storage.options import StoreOptions
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 0.3
"""How long files must have stopped going before they are taken for deleted."""
_RETRY_SECONDS = 0.5
_RULE_POLL_SECONDS = 0.5
"""How often to check the ignore rules that lie outside the folder or in `.git`."""
_MAX_GONE_ON_THE_LOOP = 1000
_POLLING_SHARE = 10
_CHECKING_SHARE = 100
"""Scans that nothing asked for take one part in so many of the time, at most."""


class Watcher:
    def __init__(
        self,
        folder: Folder,
        database: Reader,
        writer: Writer,
        gate: WriteBackHook,
        options: StoreOptions,
    ) -> None:
        self._folder = folder
        self._database = database
        self._writer = writer
        self._gate = gate
        self._options = options
        self._events = folder.events
        self._stop = threading.Event()
        self._unsettled: Set[str] = set()
        self._gone: Set[str] = set()
        self._rule_sources: dict[Path, str] = {}
        self._last_went_at = 0.0
        self._scanned_at = 0.0
        self._scan_seconds = 0.0

    async def run(self) -> None:
        """Run until cancelled. An unexpected error is left to the supervisor."""
        self._events.ask_for_a_scan()
        try:
            while True:
                try:
                    await self._catch_up()
                except Exception as error:
                    self._become(State.FAILING, error)
                    if not isinstance(error, Failure):
                        raise
                    await asyncio.sleep(_RETRY_SECONDS)
                pause = self._until_next_scan()
                await self._wait(
                    min(pause, _GRACE_SECONDS) if self._gone or self._unsettled else pause
                )
        finally:
            self._stop.set()
            self._folder.rules_applied.set()
            self._folder.scanned.set()
            await self._events.stop()

    async def _wait(self, seconds: float) -> None:
        """Wait that long at most for an event, or for a change to the ignore rules."""
        deadline = time.monotonic() + seconds
        while True:
            left = deadline - time.monotonic()
            has_event = await self._events.wait(min(left, _RULE_POLL_SECONDS))
            if await asyncio.to_thread(gitignore.have_changed, self._rule_sources):
                self._events.ask_for_a_scan()
                return
            if has_event or left <= _RULE_POLL_SECONDS:
                return

    def _until_next_scan(self) -> float:
        if self._events.is_listening and self._folder.state is State.WATCHING:
            pause = max(self._options.rescan_interval, self._scan_seconds * _CHECKING_SHARE)
        else:
            pause = max(_RETRY_SECONDS, self._scan_seconds * _POLLING_SHARE)
        return self._scanned_at + pause - time.monotonic()

    async def _catch_up(self) -> None:
        folder, named = self._folder, self._events.take()
        if self._events.root_went:
            self._events.root_went, folder.identity = False, None
        if named is not None and folder.state is State.WATCHING and self._until_next_scan() > 0:
            # Events tell of a link's target by another name.
            paths = {*named, *folder.linked_files, *self._unsettled, *self._gone}
            listing = await asyncio.to_thread(folder.tree.list, paths, self._stop)
            self._rule_sources = listing.rule_sources | self._rule_sources
            if await asyncio.to_thread(folder.is_present):
                await self._take_in(listing, paths)
                kept = self._events.folders
                if not kept.isdisjoint(paths):
                    kept = {each for each in kept if not is_within(each, paths)}
                await self._events.cover(listing.folders | kept)
                return
        await self._scan()

    async def _scan(self) -> None:
        folder = self._folder
        started = time.monotonic()
        identity = await asyncio.to_thread(folder.tree.identity)
        listing = await asyncio.to_thread(folder.tree.list, None, self._stop)
        self._rule_sources = listing.rule_sources
        self._scanned_at = time.monotonic()
        self._scan_seconds = self._scanned_at - started
        if identity is not None and (trouble := listing.errors.get("")):
            raise Unavailable(trouble)
        if identity is None or (identity != folder.identity and await self._is_bare(listing)):
            folder.identity, self._gone, self._unsettled = None, set(), set()
            self._become(State.MISSING)
            await self._events.stop()
            return
        if identity != folder.identity:
            folder.identity = identity
            self._become(State.SCANNING)
            await self._events.stop()
        if await self._gate.finish_files(folder, listing.staged):
            listing = await asyncio.to_thread(folder.tree.list, None, self._stop)
        await self._take_in(listing, None)
        self._become(State.WATCHING)
        await self._events.cover(listing.folders)

    async def _is_bare(self, listing: Listing) -> bool:
        """Whether it looks as a mount point does: every file gone, and none seen to go."""
        has_unusable_rules = not listing.folders.isdisjoint(listing.errors)
        if listing.stamps or listing.staged or listing.ignored_count or has_unusable_rules:
            return False
        return await state.has_any(self._database, self._folder.collection)

    async def _take_in(self, listing: Listing, paths: Set[str] | None) -> None:
        """The listing covers `paths` and what is under them, or else all."""
        folder = self._folder
        known = await self._entries_of(listing, paths)
        skipped = dict(listing.errors)
        changed: list[str] = []

        def compare(key: str) -> None:
            entry = known.pop(key, FileState())
            if entry.stamp == NO_STAMP or entry.stamp != listing.stamps[key]:
                changed.append(key)
            elif entry.problem:
                skipped[key] = entry.problem

        def plan() -> SyncPass:
            gone = {key: entry for key, entry in known.items() if listing.lacks(key)}
            return SyncPass(folder, self._writer, self._options, changed, gone)

        await map_cooperatively(compare, listing.stamps)
        rules_may_differ = paths is None or not listing.folders.isdisjoint(paths)
        for key in await self._apply_rules(known, rules_may_differ):
            known.pop(key, None)
        intake = await offload_if(len(known) > _MAX_GONE_ON_THE_LOOP, plan)
        while intake.unread:
            folder.unread = len(intake.unread)
            await self._writer.run(intake.read_some)
        folder.unread = 0
        self._unsettled, folder.linked_files = intake.unsettled, listing.linked_files
        self._name_skipped(skipped | intake.skipped, paths)
        await self._remove_once_quiet(intake)

    async def _apply_rules(self, unlisted: Iterable[str], rules_may_differ: bool) -> list[str]:
        """Hide or reveal documents as the ignore rules now say. Return the deleted keys."""
        ignored = IgnoredDocuments(self._folder, self._writer)
        keys = await ignored.outdated(self._database, unlisted, rules_may_differ=rules_may_differ)
        deleted: list[WriteResult] = []
        for start in range(0, len(keys), BATCH_FILES):
            update = partial(ignored.update, keys[start : start + BATCH_FILES])
            deleted += (
                made for made in await self._writer.run(update) if isinstance(made, WriteResult)
            )
        if deleted:
            logger.warning(
                "%a: ignore rules deleted %d of its documents, such as %a",
                self._folder.collection,
                len(deleted),
                deleted[0].document.key,
            )
        self._folder.rules_applied.set()
        return [outcome.document.key for outcome in deleted]

    async def _entries_of(self, listing: Listing, paths: Set[str] | None) -> dict[str, FileState]:
        collection = self._folder.collection
        if paths is None:
            return await state.load(self._database, collection, None)
        keys = {*paths, *listing.stamps} - listing.errors.keys()
        entries = await state.load(self._database, collection, keys)
        for folder in paths & self._events.folders:
            entries |= await state.load_under(self._database, collection, folder)
        return entries

    async def _remove_once_quiet(self, intake: SyncPass) -> None:
        """An editor may be about to put the file back, or the whole folder about to go."""
        if not intake.gone <= self._gone:
            self._last_went_at = time.monotonic()
        self._gone = intake.gone
        is_quiet = time.monotonic() - self._last_went_at >= _GRACE_SECONDS
        if is_quiet or self._folder.state is State.SCANNING:
            keys = sorted(self._gone)
            for start in range(0, len(keys), BATCH_FILES):
                await self._writer.run(partial(intake.remove, keys[start : start + BATCH_FILES]))
            self._gone = set()

    def _name_skipped(self, skipped: dict[str, str], paths: Set[str] | None) -> None:
        folder = self._folder
        for path, reason in skipped.items():
            if folder.skipped.get(path) != reason:
                logger.warning("%a: %a is skipped: %s", folder.collection, path or ".", reason)
        if paths is not None:
            skipped |= {
                path: why for path, why in folder.skipped.items() if not is_within(path, paths)
            }
        folder.skipped = skipped

    def _become(self, state: State, error: Exception | None = None) -> None:
        folder = self._folder
        is_news = state is not folder.state
        folder.state, folder.trouble = state, str(error) if error else None
        if state is not State.SCANNING:
            folder.rules_applied.set()
            folder.scanned.set()
            if is_news and folder.notice:
                logger.warning("%s", folder.notice)
