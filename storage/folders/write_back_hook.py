"""The write hook that rejects a write to a watched collection, or applies it to its file too.

`WriteBackHook` takes part in every commit. It has `PathChecker` validate each target file, and
`WriteBack` stage the new contents. The transactional outbox then puts them in place. For a
collection that follows a git remote, `GitWriteBack` takes the place of both.

A plain write does all of that while other transactions wait. A change set may have thousands of
files, so it stages them before its transaction and puts them in place afterwards, while only the
writes to its own folders wait.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from storage.analysis.translations import fold_lang
from storage.concurrency import Signal, TimeSlice, wait_at_most
from storage.db.engine import Reader, Transaction
from storage.documents import (
    Author,
    Delete,
    Move,
    Put,
    SetExpiry,
    Update,
    WriteResult,
)
from storage.errors import Failure, Invalid, Unavailable
from storage.folders import state
from storage.folders.git_write_back import GitWriteBack
from storage.folders.languages import LANGUAGE_AUTHOR, delete_markers
from storage.folders.outbox import FileOperation, Outbox
from storage.folders.path_checks import affected_keys
from storage.folders.state import WATCHER, Bindings, Folder, FolderState
from storage.folders.write_back import WriteBack, position_of
from storage.options import StoreOptions
from storage.write.attachments import PreparedFolderMove
from storage.write.attachments import move as move_attachments
from storage.write.change_sets import ApplyWrites, Outdated
from storage.write.invalidation import CacheName
from storage.write.plan_ahead import PlannedCommit
from storage.write.prepare import PreparedWrite
from storage.write.writer import WriteHook, Writer

_Result = TypeVar("_Result", bound=WriteResult | Failure)

_FIRST_SCAN_TIMEOUT_SECONDS = 10


@dataclass
class _StagedChangeSet:
    """A change set whose files are staged before its transaction."""

    bindings: Mapping[str, Folder | None]
    """The folder of each of its collections, if any."""
    folder_moves: Sequence[PreparedFolderMove]
    write_backs: dict[Folder, WriteBack] = field(default_factory=dict)
    pending: dict[Folder, list[FileOperation]] = field(default_factory=dict)
    """Each folder's outbox as of the commit. The next may unbind the folder, which empties it."""
    results: Sequence[WriteResult | Failure] | None = None
    """The results of its writes, once they are committed."""


class WriteBackHook(WriteHook):
    """The write hook that guards watched collections and writes their changes to the files."""

    def __init__(
        self,
        database: Reader,
        writer: Writer,
        bindings: Bindings,
        outbox: Outbox,
        options: StoreOptions,
    ) -> None:
        super().__init__(options)
        self._database = database
        self._writer = writer
        self._bindings = bindings
        self._outbox = outbox
        self._transaction_hooks = writer.transaction_hooks
        self._warnings: dict[int, str] = {}
        """Why a change was not written to its file, by position, until its result is returned."""
        self._in_change_set: set[str] = set()
        """The collections whose files a change set is writing."""
        self._unflushed: set[Folder] = set()
        """The folders whose committed operations such a change set has yet to run."""
        self._uncleared: set[Folder] = set()
        """The folders whose operations it has run, and which are still in the outbox."""
        self._progress = Signal()

    async def before_write(self, collections: Iterable[str], author: Author) -> None:
        """Wait briefly for a folder's first scan, and for any change set that writes its files."""
        if not (author.writes_files and self._bindings):
            return
        names = set(collections)
        for folder in filter(None, map(self._bindings.get, names)):
            if not folder.scanned.is_set():
                remaining = folder.bound_at + _FIRST_SCAN_TIMEOUT_SECONDS - time.monotonic()
                await wait_at_most(remaining, folder.scanned.wait())
        await self._progress.wait_until(lambda: names.isdisjoint(self._in_change_set))

    @asynccontextmanager
    async def staging(
        self,
        collections: Collection[str],
        writes: Sequence[PreparedWrite],
        folder_moves: Sequence[PreparedFolderMove],
    ) -> AsyncIterator[ApplyWrites]:
        """Plan a change set and stage its files. Put those in place if the block commits it.

        The block must verify that the collections are unchanged, and must not be cancelled.
        """
        bindings = {name: self._bindings.get(name) for name in collections}
        folders = list(filter(None, bindings.values()))
        if any(folder.git for folder in folders):  # Their check depends on what is yet unpushed.
            yield lambda transaction: self._writer.apply_prepared(transaction, writes, folder_moves)
            return
        change_set = _StagedChangeSet(bindings, folder_moves)
        async with AsyncExitStack() as stack:
            stack.callback(self._progress.notify_all)
            for folder in folders:
                await stack.enter_async_context(folder.sync_lock)
                self._in_change_set.add(folder.collection)
                stack.callback(self._in_change_set.remove, folder.collection)
            stack.push_async_callback(self._finish, change_set)
            yield partial(self._apply_staged, change_set, await self._stage(change_set, writes))

    async def wait_for_change_sets(self) -> None:
        """Wait until no change set is writing files."""
        await self._progress.wait_until(lambda: not self._in_change_set)

    async def before_purge(self, transaction: Transaction, collection: str, author: Author) -> None:
        if folder := self._bindings.get(collection):
            folder.check_writable(author)
            await self._bindings.drop(transaction, collection)
        await delete_markers(transaction, collection)

    async def after_restore(self) -> None:
        await self._bindings.load(self._database)

    async def recover(self, folder: Folder, staged: Sequence[str]) -> bool:
        """Run pending operations and remove stray staged files. Return whether there were any."""
        strays = self._outbox.filter_own(folder, staged)

        async def flush_after_commit(transaction: Transaction) -> None:
            self._transaction_hooks.on_commit(partial(self._outbox.flush, folder, strays))

        if is_needed := bool(strays or await self._outbox.list_pending(folder)):
            async with folder.sync_lock:
                await self._writer.run(flush_after_commit)
        return is_needed

    async def apply(
        self,
        transaction: Transaction,
        writes: Sequence[PreparedWrite | Failure],
        folder_moves: Sequence[PreparedFolderMove] = (),
    ) -> list[WriteResult | Failure]:
        if not self._bindings:
            return await super().apply(transaction, writes, folder_moves)
        if self._in_change_set:
            await self._wait_for_files(transaction, writes, folder_moves)
        admitted, write_backs = await self._admit(transaction, writes, folder_moves)
        results = await super().apply(transaction, admitted, folder_moves)
        for folder, write_back in write_backs.items():
            if isinstance(write_back, GitWriteBack):
                if await write_back.save(transaction, results, int(self._options.clock())):
                    await self._writer.caches.invalidate(transaction, CacheName.GIT_REMOTES)
                continue
            self._transaction_hooks.on_rollback(write_back.discard)
            await write_back.stage(results)
            await write_back.save(transaction, results)
            if write_back.operations:
                self._transaction_hooks.on_commit(partial(self._flush, folder, write_back, results))
        return results

    async def check(
        self,
        database: Reader,
        writes: Sequence[PreparedWrite | Failure],
        folder_moves: Sequence[PreparedFolderMove] = (),
    ) -> list[WriteResult | Failure]:
        admitted, _ = await self._admit(database, writes, folder_moves)
        return await super().check(database, admitted, folder_moves)

    def with_warnings(self, results: list[_Result]) -> list[_Result]:
        """Add a warning to each committed result whose change was not written to its file."""
        return list(map(self._with_warning, results)) if self._warnings else results

    def _with_warning(self, result: _Result) -> _Result:
        if isinstance(result, WriteResult) and result.kind and result.position in self._warnings:
            return result._replace(warning=self._warnings.pop(result.position))
        return result

    async def _admit(
        self,
        database: Reader,
        writes: Sequence[PreparedWrite | Failure],
        folder_moves: Sequence[PreparedFolderMove] = (),
    ) -> tuple[list[PreparedWrite | Failure], dict[Folder, WriteBack | GitWriteBack]]:
        """Check the writes to watched collections.

        Returns all the writes, with a `Failure` in place of each rejected one, and the changes to
        each folder's files.
        """
        admitted = list(writes)
        write_backs: dict[Folder, WriteBack | GitWriteBack] = {}

        def write_back_to(folder: Folder) -> WriteBack | GitWriteBack:
            if folder not in write_backs:
                write_backs[folder] = (
                    GitWriteBack(folder) if folder.git else WriteBack(folder, self._outbox)
                )
            return write_backs[folder]

        for folder_move in folder_moves:
            if folder := self._bindings.get(folder_move.move.collection):
                folder.check_writable(folder_move.author)
                _check_scanned(folder)
                write_back_to(folder).folder_moves.append(folder_move)
        time_slice = TimeSlice()
        for index, prepared in enumerate(writes):
            await time_slice.pause_if_over()
            if (
                isinstance(prepared, Failure)
                or prepared.author is WATCHER
                or prepared.author is LANGUAGE_AUTHOR
            ):
                continue
            if folder := self._bindings.get(prepared.write.ref.collection):
                if await _needs_no_write_back(database, prepared, folder):
                    admitted[index] = _with_file_language(folder, prepared)
                    continue
                try:
                    admitted[index] = prepared = _adapt_to_folder(prepared, folder)
                except Failure as failure:
                    admitted[index] = failure
                else:
                    _, key, lang = prepared.write.ref
                    if lang == folder.lang_of(key) and affected_keys(prepared.write):
                        write_back_to(folder).writes[index] = prepared

        for write_back in write_backs.values():
            for index, rejection in (await write_back.check(database)).items():
                admitted[index] = rejection
        return admitted, write_backs

    async def _flush(
        self, folder: Folder, write_back: WriteBack, results: Sequence[WriteResult | Failure]
    ) -> None:
        self._report_skipped(await self._outbox.flush(folder), write_back, results)

    def _report_skipped(
        self,
        skipped: Mapping[str, str],
        write_back: WriteBack,
        results: Sequence[WriteResult | Failure],
    ) -> None:
        if reasons := [skipped[key] for key, *_ in write_back.renames if key in skipped]:
            write_back.folder_moves[0].warnings.append(
                f"{len(reasons):,} of the attachments stayed where they were: {reasons[0]}"
            )
        for key, reason in skipped.items():
            warning = f"not written to {key!r}: the file on disk takes precedence: {reason}"
            for index in write_back.indexes.get(key, ()):
                self._warnings.setdefault(position_of(results[index]), warning)

    async def _stage(
        self, change_set: _StagedChangeSet, writes: Sequence[PreparedWrite]
    ) -> PlannedCommit:
        admitted, write_backs = await self._admit(self._database, writes, change_set.folder_moves)
        planned = await PlannedCommit.plan(self._database, admitted, self._options)
        if not any(isinstance(result, Failure) for result in planned.results):
            for folder, write_back in write_backs.items():
                if isinstance(write_back, WriteBack):
                    change_set.write_backs[folder] = write_back
                    await write_back.stage(planned.results)
        return planned

    async def _apply_staged(
        self, change_set: _StagedChangeSet, planned: PlannedCommit, transaction: Transaction
    ) -> list[WriteResult | Failure]:
        if any(self._bindings.get(name) is not old for name, old in change_set.bindings.items()):
            raise Outdated
        results = await planned.apply(transaction)
        if any(isinstance(result, Failure) for result in results):
            return results  # A change set is then rolled back.
        await move_attachments(transaction, change_set.folder_moves, self._options.clock())
        for folder, write_back in change_set.write_backs.items():
            await write_back.save(transaction, results)
            change_set.pending[folder] = await self._outbox.list_pending(folder, transaction)

        async def mark_committed() -> None:
            change_set.results = results
            self._unflushed.update(change_set.write_backs)
            self._uncleared.difference_update(change_set.write_backs)

        self._transaction_hooks.on_commit(mark_committed)
        return results

    async def _finish(self, change_set: _StagedChangeSet) -> None:
        """Put a change set's staged files in place if it was committed, and else remove them."""
        write_backs, results = change_set.write_backs, change_set.results
        if results is None:
            for write_back in write_backs.values():
                await write_back.discard()
            return

        async def finish(folder: Folder) -> None:
            async def clear() -> None:
                self._uncleared.add(folder)
                mark_flushed()
                async with (
                    self._transaction_hooks.around_transaction(),
                    self._outbox.transaction() as transaction,
                ):
                    await self._clear_outbox(folder, transaction)

            def mark_flushed() -> None:
                self._unflushed.discard(folder)
                self._progress.notify_all()

            try:
                skipped = await self._outbox.flush_with(clear, folder, change_set.pending[folder])
            finally:
                self._uncleared.discard(folder)
                mark_flushed()
            self._report_skipped(skipped, write_backs[folder], results)

        # Together, since one folder's transaction may queue behind a write that awaits another.
        await asyncio.gather(*map(finish, write_backs))

    async def _wait_for_files(
        self,
        transaction: Transaction,
        writes: Sequence[PreparedWrite | Failure],
        folder_moves: Sequence[PreparedFolderMove],
    ) -> None:
        """Wait for a change set's files, if a write was already past `before_write` as it began."""
        names = {item.write.ref.collection for item in writes if isinstance(item, PreparedWrite)}
        names.update(item.move.collection for item in folder_moves)
        await self._progress.wait_until(
            lambda: all(folder.collection not in names for folder in self._unflushed)
        )
        for folder in [folder for folder in self._uncleared if folder.collection in names]:
            await self._clear_outbox(folder, transaction)

    async def _clear_outbox(self, folder: Folder, transaction: Transaction) -> None:
        """Delete the operations that a change set has run, unless that was done already."""

        async def mark_uncleared() -> None:
            self._uncleared.add(folder)

        if folder in self._uncleared:
            self._uncleared.remove(folder)  # At once, since this transaction may add operations.
            self._transaction_hooks.on_rollback(mark_uncleared)
            await self._outbox.clear(transaction, folder)


def _check_scanned(folder: Folder) -> None:
    if folder.state is FolderState.SCANNING:
        raise Unavailable(
            f"the folder of {folder.collection!r} is still being read, so a move would miss links "
            "that it must correct, and nothing was changed: try again shortly"
        )


def _adapt_to_folder(prepared: PreparedWrite, folder: Folder) -> PreparedWrite:
    """Return the write in its file's language. Raises a `Failure` if no file could hold it."""
    write = prepared.write
    folder.check_writable(prepared.author)
    if isinstance(write, Put | Update | SetExpiry) and isinstance(write.ttl, int):
        raise Invalid(
            f"a document in {folder.collection!r} lasts as long as its file: leave out ttl"
        )
    if isinstance(write, Move):
        _check_scanned(folder)
    if isinstance(write, Put):
        lang = folder.lang_of(write.ref.key)
        if fold_lang(write.ref.lang or lang) not in (fold_lang(folder.lang), fold_lang(lang)):
            raise Invalid(
                f"the file {write.ref.key!r} of {folder.collection!r} is in {lang!r}: "
                "leave out lang"
            )
        write = replace(write, ref=write.ref._replace(lang=lang))
    elif isinstance(write, Move) and write.ref.lang in (None, folder.lang_of(write.ref.key)):
        write = replace(write, new_lang=folder.lang_of(write.new_key))
    return _with_file_language(folder, prepared._replace(write=write))


def _with_file_language(folder: Folder, prepared: PreparedWrite) -> PreparedWrite:
    if prepared.write.ref.lang is not None:
        return prepared
    ref = prepared.write.ref._replace(lang=folder.lang_of(prepared.write.ref.key))
    return prepared._replace(write=replace(prepared.write, ref=ref))


async def _needs_no_write_back(database: Reader, prepared: PreparedWrite, folder: Folder) -> bool:
    """Whether the write deletes or purges a document with no file, as no file change could."""
    if prepared.author.writes_files or not isinstance(prepared.write, Delete):
        return False
    _, key, lang = prepared.write.ref
    if lang not in (None, folder.lang_of(key)):
        return True
    file_states = await state.load(database, folder.collection, [key])
    return file_states.get(key, state.FileState()).digest is None
