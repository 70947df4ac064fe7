"""Every write passes here. One to a watched collection is refused, or goes to its file as well."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from storage.documents import Author
from storage.engines.engine import Reader, Transaction
from storage.errors import Failure, Invalid, Unavailable
from storage.folders import ledger, outbox
from storage.folders.bindings import WATCHER, Bindings, Folder, State
from storage.folders.outbox import Outbox
from storage.folders.places import Inspector
from storage.folders.writing_back import WriteBack
from storage.options import StoreOptions
from storage.writer import WriteHook, Writer
from storage.writes import KEEP, Delete, Move, Outcome, Put, Retime, Update, Write
from storage.writing import commit
from storage.writing.drafts import Draft

_Answer = TypeVar("_Answer", bound=Outcome | Failure)

_PATIENCE_SECONDS = 10


class Gate(WriteHook):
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
        self._aftermath = writer.aftermath
        self._warnings: dict[int, str] = {}
        """By position, until they are given out: why a change did not reach its file."""

    async def before_write(self, collections: Iterable[str], author: Author) -> None:
        """Gives a first scan a while to end, since every change of owner brings one."""
        if author.writes_files and not all(folder.scanned.is_set() for folder in self._bindings):
            for folder in filter(None, map(self._bindings.get, set(collections))):
                left = folder.known_since + _PATIENCE_SECONDS - time.monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await folder.scanned.wait()

    async def before_purge(self, transaction: Transaction, collection: str, author: Author) -> None:
        if folder := self._bindings.get(collection):
            folder.check_open_to(author)
            await self._bindings.drop(transaction, collection)

    async def after_restore(self) -> None:
        await self._bindings.load(self._database)

    async def finish_files(self, folder: Folder, staged: Sequence[str]) -> bool:
        """Finish or clear away what a crash left in a folder. True if there was anything."""
        strays = self._outbox.own(folder, staged)

        async def finish_next(transaction: Transaction) -> None:
            self._aftermath.if_committed(partial(self._outbox.finish, folder, strays))

        if is_needed := bool(strays or await self._outbox.pending(folder)):
            await self._writer.run(finish_next)
        return is_needed

    async def apply(
        self, transaction: Transaction, drafts: Sequence[Draft | Failure]
    ) -> list[Outcome | Failure]:
        if not self._bindings:
            return await commit.apply(transaction, drafts, self._options)
        admitted, watched = await self._admit(transaction, drafts)
        outcomes = await commit.apply(transaction, admitted, self._options)
        for folder, (own, write_back) in watched.items():
            for index, draft in own.items():
                if isinstance(outcome := outcomes[index], Outcome):
                    write_back.take(draft.write, outcome)
            await self._prepare(transaction, folder, write_back)
        return outcomes

    async def rehearse(self, draft: Draft, transaction: Transaction) -> None:
        """Raises the `Failure` with which its folder would refuse the write."""
        [admitted], _ = await self._admit(transaction, [draft])
        if isinstance(admitted, Failure):
            raise admitted

    def with_warnings(self, outcomes: list[_Answer]) -> list[_Answer]:
        """For outcomes that have just been committed."""
        return list(map(self._with_warning, outcomes)) if self._warnings else outcomes

    def _with_warning(self, outcome: _Answer) -> _Answer:
        if isinstance(outcome, Outcome) and outcome.kind and outcome.position in self._warnings:
            return outcome._replace(warning=self._warnings.pop(outcome.position))
        return outcome

    async def _admit(
        self, transaction: Transaction, drafts: Sequence[Draft | Failure]
    ) -> tuple[list[Draft | Failure], dict[Folder, tuple[dict[int, Draft], WriteBack]]]:
        """The drafts or their refusals and, by folder and index, those that may change a file."""
        admitted = list(drafts)
        watched: dict[Folder, dict[int, Draft]] = defaultdict(dict)
        for index, draft in enumerate(drafts):
            if isinstance(draft, Failure) or draft.author is WATCHER:
                continue
            if folder := self._bindings.get(draft.write.address.collection):
                if await _needs_no_write_back(transaction, draft, folder):
                    admitted[index] = _in_language_of(folder, draft)
                    continue
                try:
                    admitted[index] = draft = _fitted(draft, folder)
                except Failure as failure:
                    admitted[index] = failure
                else:
                    if draft.write.address.lang == folder.lang and _keys_of(draft.write):
                        watched[folder][index] = draft

        write_backs = {}
        for folder, own in watched.items():
            keys = {key for draft in own.values() for key in _keys_of(draft.write)}
            entries = await ledger.load(transaction, folder.collection, keys)
            inspector = Inspector(folder.tree, entries)
            refusals = await asyncio.to_thread(_refusals, own, folder, entries, inspector)
            for index, refusal in refusals.items():
                admitted[index] = refusal
            write_backs[folder] = own, WriteBack(folder, inspector.places, self._outbox)
        return admitted, write_backs

    async def _prepare(
        self, transaction: Transaction, folder: Folder, write_back: WriteBack
    ) -> None:
        async def finish() -> None:
            for key, reason in (await self._outbox.finish(folder)).items():
                warning = f"this did not reach the file {key!r}, which has the last word: {reason}"
                for position in write_back.positions.get(key, ()):
                    self._warnings.setdefault(position, warning)

        self._aftermath.if_undone(
            partial(asyncio.to_thread, outbox.discard, folder.tree.root, write_back.staged)
        )
        try:
            chores, entries = await asyncio.to_thread(write_back.stage)
        except OSError as error:
            raise Unavailable(
                f"cannot write in the folder of {folder.collection!r}, and nothing was changed: "
                f"{error.strerror}"
            ) from None
        await ledger.save(transaction, folder.collection, entries)
        await self._outbox.add(transaction, folder, chores)
        if chores:
            self._aftermath.if_committed(finish)


def _fitted(draft: Draft, folder: Folder) -> Draft:
    """The draft in the folder's language. Raises a `Failure` if no file could hold it."""
    write = draft.write
    folder.check_open_to(draft.author)
    if isinstance(write, Put | Update | Retime) and isinstance(write.ttl, int):
        raise Invalid(f"a document in {folder.collection!r} lasts as its file does: leave out ttl")
    if isinstance(write, Move) and folder.state is State.SCANNING:
        raise Unavailable(
            f"the folder of {folder.collection!r} is still being read, so a move would miss links "
            "that it must correct, and nothing was changed: try again shortly"
        )
    if isinstance(write, Put) and write.address.lang not in (None, folder.lang):
        raise Invalid(f"the files of {folder.collection!r} are in {folder.lang!r}: leave out lang")
    return _in_language_of(folder, draft)


def _in_language_of(folder: Folder, draft: Draft) -> Draft:
    if draft.write.address.lang is not None:
        return draft
    address = draft.write.address._replace(lang=folder.lang)
    return draft._replace(write=replace(draft.write, address=address))


async def _needs_no_write_back(transaction: Transaction, draft: Draft, folder: Folder) -> bool:
    """Whether it deletes or purges a document that has no file, which no change on disk could."""
    if draft.author.writes_files or not isinstance(draft.write, Delete):
        return False
    _, key, lang = draft.write.address
    if lang not in (None, folder.lang):
        return True
    entries = await ledger.load(transaction, folder.collection, [key])
    return entries.get(key, ledger.Entry()).digest is None


def _keys_of(write: Write) -> tuple[str, ...]:
    """Those whose files it may change."""
    if isinstance(write, Move):
        return write.address.key, write.new_key
    if isinstance(write, Delete) or (isinstance(write, Put | Update) and write.text is not KEEP):
        return (write.address.key,)
    return ()


def _refusals(
    drafts: dict[int, Draft], folder: Folder, entries: dict[str, ledger.Entry], inspector: Inspector
) -> dict[int, Failure]:
    if not folder.is_present():
        absent = f"the folder of {folder.collection!r} is missing, or has yet to be read"
        return dict.fromkeys(drafts, Unavailable(f"{absent}, and nothing was changed"))
    refusals: dict[int, Failure] = {}
    for index, draft in drafts.items():
        write, key = draft.write, draft.write.address.key
        # A document from before the binding may have no file, nor a key that could name one.
        has_file = entries.get(key, ledger.Entry()).digest is not None
        try:
            if has_file or isinstance(write, Put | Update):
                inspector.inspect(key)
            if isinstance(write, Move):
                inspector.inspect(write.new_key, leaving=key)
        except Failure as failure:
            refusals[index] = failure
    return refusals
