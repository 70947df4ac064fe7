"""The watcher, which keeps one collection in sync with its folder.

Its loop lists the files, compares them with the stored file states, syncs the differences, and
waits for an event or for the next periodic scan.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Iterable, Set
from functools import partial
from pathlib import Path

from storage.analysis.translations import Marker, detect_markers, fold_lang, possible_markers
from storage.concurrency import map_cooperatively, offload_if
from storage.db.engine import Reader, Transaction
from storage.documents import WriteResult
from storage.errors import Failure, Unavailable
from storage.files import NO_SIGNATURE
from storage.folders import attachments, gitignore, state
from storage.folders.ignored import IgnoredDocuments
from storage.folders.languages import set_markers
from storage.folders.scan import Listing, is_within
from storage.folders.state import FileState, Folder, FolderState
from storage.folders.sync import BATCH_FILES, SyncPass
from storage.folders.write_back import WriteBackHook
from storage.options import StoreOptions
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

_GRACE_SECONDS = 0.3
"""Documents are deleted only once no further file has disappeared for this long."""
_RETRY_SECONDS = 0.5
_RULE_POLL_SECONDS = 0.5
"""How often to check the ignore rules that lie outside the folder or in `.git`."""
_MAX_INLINE_REMOVALS = 1000
_POLL_PAUSE_FACTOR = 10
"""The pause between scans, as a multiple of a scan's duration, when there are no events."""
_RESCAN_PAUSE_FACTOR = 100
"""The pause between periodic scans, as a multiple of a scan's duration, with working events."""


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
        self._writer = writer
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
        """Wait that long at most for an event, or for a change to the ignore rules."""
        deadline = time.monotonic() + seconds
        while True:
            remaining = deadline - time.monotonic()
            has_event = await self._events.wait(min(remaining, _RULE_POLL_SECONDS))
            if await asyncio.to_thread(gitignore.have_changed, self._rule_sources):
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
            listing = await asyncio.to_thread(folder.tree.list, paths, self._stop)
            self._rule_sources = listing.rule_sources | self._rule_sources
            if await asyncio.to_thread(folder.is_present):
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
        identity = await asyncio.to_thread(folder.tree.identity)
        listing = await asyncio.to_thread(folder.tree.list, None, self._stop)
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
            listing = await asyncio.to_thread(folder.tree.list, None, self._stop)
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
        """Sync from a listing that covers `paths` and what is under them, or everything if None."""
        folder = self._folder
        known = await self._load_file_states(listing, paths)
        skipped = dict(listing.errors)
        changed: list[str] = []
        new_keys = listing.signatures.keys() - known.keys()

        def compare(key: str) -> None:
            file_state = known.pop(key, FileState())
            if (
                file_state.signature == NO_SIGNATURE
                or file_state.signature != listing.signatures[key]
            ):
                changed.append(key)
            elif file_state.problem:
                skipped[key] = file_state.problem

        def plan() -> SyncPass:
            removed = {
                key: file_state for key, file_state in known.items() if listing.is_missing(key)
            }
            return SyncPass(folder, self._writer, self._options, changed, removed)

        await map_cooperatively(compare, listing.signatures)
        rules_may_have_changed = paths is None or not listing.folders.isdisjoint(paths)
        for key in await self._apply_rules(known, rules_may_have_changed):
            known.pop(key, None)
        await attachments.sync_keys(
            folder, listing.attachments, paths, self._database, self._writer
        )
        await self._detect_languages(listing, new_keys, is_complete=paths is None)
        sync_pass = await offload_if(len(known) > _MAX_INLINE_REMOVALS, plan)
        while sync_pass.unread:
            folder.unread = len(sync_pass.unread)
            await self._writer.run(sync_pass.sync_batch)
        folder.unread = 0
        self._unsettled, folder.linked_files = sync_pass.unsettled, listing.linked_files
        self._report_skipped(skipped | sync_pass.skipped, paths)
        await self._remove_after_grace(sync_pass)

    async def _detect_languages(
        self, listing: Listing, new_keys: Iterable[str], *, is_complete: bool
    ) -> None:
        """Add the language markers that the files now show. A marker is never dropped.

        Between full scans, only a new file with a possible marker makes this look at every key.
        """
        folder = self._folder
        # A binding from format 1 shows that its language was given only by not having the default.
        if folder.is_lang_given or fold_lang(folder.lang) != fold_lang(
            self._options.default_language
        ):
            return

        def has_new_marker(key: str) -> bool:
            return not folder.markers >= set(possible_markers(key))

        keys = list(listing.signatures)
        if not is_complete:
            if not any(await map_cooperatively(has_new_marker, new_keys)):
                return
            keys += await state.load(self._database, folder.collection, None)
        if new_markers := await asyncio.to_thread(detect_markers, keys) - folder.markers:
            await self._writer.run(partial(self._save_markers, new_markers | folder.markers))

    async def _save_markers(self, markers: Set[Marker], transaction: Transaction) -> None:
        folder = self._folder

        async def adopt() -> None:
            folder.markers = markers

        if folder.is_bound:
            await set_markers(transaction, self._writer, folder.collection, markers, folder.lang)
            self._writer.transaction_hooks.on_commit(adopt)

    async def _apply_rules(
        self, unlisted: Iterable[str], rules_may_have_changed: bool
    ) -> list[str]:
        """Hide or reveal documents as the ignore rules now say. Return the deleted keys."""
        ignored = IgnoredDocuments(self._folder, self._writer)
        keys = await ignored.find_outdated(
            self._database, unlisted, rules_may_have_changed=rules_may_have_changed
        )
        deleted: list[WriteResult] = []
        for start in range(0, len(keys), BATCH_FILES):
            update = partial(ignored.update, keys[start : start + BATCH_FILES])
            deleted += (
                result
                for result in await self._writer.run(update)
                if isinstance(result, WriteResult)
            )
        if deleted:
            logger.warning(
                "%a: ignore rules deleted %d of its documents, such as %a",
                self._folder.collection,
                len(deleted),
                deleted[0].document.key,
            )
        self._folder.rules_applied.set()
        return [result.document.key for result in deleted]

    async def _load_file_states(
        self, listing: Listing, paths: Set[str] | None
    ) -> dict[str, FileState]:
        collection = self._folder.collection
        if paths is None:
            return await state.load(self._database, collection, None)
        keys = {*paths, *listing.signatures} - listing.errors.keys()
        file_states = await state.load(self._database, collection, keys)
        for folder in paths & self._events.folders:
            file_states |= await state.load_under(self._database, collection, folder)
        return file_states

    async def _remove_after_grace(self, sync_pass: SyncPass) -> None:
        """Delete the documents of removed files after a grace period.

        An editor may be about to put the file back, or the whole folder may be disappearing.
        """
        if not sync_pass.removed <= self._removed:
            self._last_removal_at = time.monotonic()
        self._removed = sync_pass.removed
        is_quiet = time.monotonic() - self._last_removal_at >= _GRACE_SECONDS
        if is_quiet or self._folder.state is FolderState.SCANNING:
            keys = sorted(self._removed)
            for start in range(0, len(keys), BATCH_FILES):
                await self._writer.run(partial(sync_pass.remove, keys[start : start + BATCH_FILES]))
            self._removed = set()

    def _report_skipped(self, skipped: dict[str, str], paths: Set[str] | None) -> None:
        folder = self._folder
        for path, reason in skipped.items():
            if folder.skipped.get(path) != reason:
                logger.warning("%a: %a is skipped: %s", folder.collection, path or ".", reason)
        if paths is not None:
            skipped |= {
                path: reason
                for path, reason in folder.skipped.items()
                if not is_within(path, paths)
            }
        folder.skipped = skipped

    def _set_state(self, new_state: FolderState, error: Exception | None = None) -> None:
        folder = self._folder
        has_changed = new_state is not folder.state
        folder.state, folder.error = new_state, str(error) if error else None
        if new_state is not FolderState.SCANNING:
            folder.rules_applied.set()
            folder.scanned.set()
            if has_changed and folder.notice:
                logger.warning("%s", folder.notice)
