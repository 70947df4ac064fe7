"""Compare a listing of a folder with the stored file states, and sync the differences."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Set
from functools import partial
from typing import TypeVar

from storage.analysis.translations import Marker, detect_markers, fold_lang, possible_markers
from storage.concurrency import map_cooperatively, offload_if
from storage.db.engine import Reader, Transaction
from storage.documents import WriteResult
from storage.files import NO_SIGNATURE
from storage.folders import attachments, state
from storage.folders.commit_finder import CommitFinder
from storage.folders.ignored import IgnoredDocuments
from storage.folders.languages import set_markers
from storage.folders.scan import Listing, is_within
from storage.folders.state import FileState, Folder
from storage.folders.sync import BATCH_FILES, SyncPass
from storage.git import attributions
from storage.options import StoreOptions
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_MAX_INLINE_REMOVALS = 1000


class Reconciler:
    """Brings one collection up to date with its files, whether they are watched or checked out."""

    def __init__(
        self,
        folder: Folder,
        database: Reader,
        writer: Writer,
        options: StoreOptions,
        commits: CommitFinder,
    ) -> None:
        self._folder = folder
        self._database = database
        self._writer = writer
        self._options = options
        self._commits = commits

    async def sync(
        self, listing: Listing, paths: Set[str] | None, *, has_new_head: bool = False
    ) -> SyncPass:
        """Sync from a listing that covers `paths` and what is under them, or everything if None.

        Removed files are left for `remove`. `has_new_head` says that unchanged files may have been
        committed.
        """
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

        def find_removed() -> dict[str, FileState]:
            return {key: file_state for key, file_state in known.items() if listing.is_missing(key)}

        await map_cooperatively(compare, listing.signatures)
        rules_may_have_changed = paths is None or not listing.folders.isdisjoint(paths)
        for key in await self._apply_rules(known, rules_may_have_changed):
            known.pop(key, None)
        await attachments.sync_keys(
            folder, listing.attachments, paths, self._database, self._writer
        )
        await self._detect_languages(listing, new_keys, is_complete=paths is None)
        if has_new_head:
            keys = await attributions.list_unattributed(self._database, folder.collection)
            changed += (listing.signatures.keys() & filter(self._commits.__contains__, keys)) - {
                *changed
            }
        is_long = len(known) > _MAX_INLINE_REMOVALS
        removed = await offload_if(is_long, find_removed)
        committed = await self._commits.find(changed, removed)
        sync_pass = await offload_if(
            is_long,
            partial(SyncPass, folder, self._writer, self._options, changed, removed, committed),
        )
        while sync_pass.unread:
            folder.unread = len(sync_pass.unread)
            await self._run(sync_pass.sync_batch)
        folder.unread = 0
        folder.linked_files = listing.linked_files
        self._report_skipped(skipped | sync_pass.skipped, paths)
        return sync_pass

    async def remove(self, sync_pass: SyncPass) -> None:
        """Delete the documents of the files that a pass found to be removed."""
        for keys in sync_pass.removal_batches():
            await self._run(partial(sync_pass.remove, keys))

    async def _run(self, procedure: Callable[[Transaction], Awaitable[_Result]]) -> _Result:
        """Run a procedure at a time when no write-back is half done."""
        async with self._folder.sync_lock:
            return await self._writer.run(procedure)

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
            await self._run(partial(self._save_markers, new_markers | folder.markers))

    async def _save_markers(self, markers: Set[Marker], transaction: Transaction) -> None:
        folder = self._folder

        async def adopt() -> None:
            folder.markers = markers

        if folder.is_bound:
            await set_markers(transaction, self._writer, folder.collection, markers, folder.lang)
            self._writer.transaction_hooks.on_commit(adopt)
            if folder.git:
                await self._writer.caches.invalidate(transaction, CacheName.GIT_REMOTES)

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
                result for result in await self._run(update) if isinstance(result, WriteResult)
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
        for folder in paths & self._folder.events.folders:
            file_states |= await state.load_under(self._database, collection, folder)
        return file_states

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
