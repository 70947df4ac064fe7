"""Every write passes here. One to a watched collection is refused, or goes to its file as well.

Whether a document may be written to its file, and what that file is like. It all blocks.

What one commit's writes come to for the files of a folder.
"""

import asyncio
import os
import stat
import sys
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from storage.db.engine import Reader, Transaction
from storage.documents import (
    KEEP,
    MARKDOWN_EXTENSIONS,
    Author,
    Delete,
    Move,
    Put,
    SetExpiry,
    Update,
    Write,
    WriteResult,
)
from storage.errors import Conflict, Failure, Invalid, Unavailable
from storage.files import NO_STAMP, Encoding, digest_of, stamp_of
from storage.folders import outbox, state
from storage.folders.gitignore import IgnoreRules, is_hidden
from storage.folders.outbox import FileOperation, Outbox, stage, sync_folders
from storage.folders.scan import Tree, is_markdown, prefix_of
from storage.folders.state import WATCHER, Bindings, FileState, Folder, State
from storage.options import StoreOptions
from storage.write import commit
from storage.write.prepare import PreparedWrite
from storage.write.writer import WriteHook, Writer

_MAX_NAME_BYTES = 255


class TargetFile(NamedTuple):
    folder: str
    """The nearest one on the way that exists."""
    status: os.stat_result | None = None
    """None if there is no file yet."""
    encoding: Encoding = Encoding()
    digest: bytes | None = None
    attributes: Mapping[str, bytes] = {}
    """The file's extended attributes, which on Linux include its access control list."""


class PathChecker:
    """For one commit. It remembers the names that it allows, so that no two collide."""

    def __init__(self, tree: Tree, entries: Mapping[str, FileState]) -> None:
        self.places: dict[str, TargetFile] = {}
        self._tree = tree
        self._entries = entries
        self._spellings: dict[str, defaultdict[str, set[str]]] = {}
        self._on_the_way: set[str] = set()

    @cached_property
    def _rules(self) -> IgnoreRules:
        return self._tree.ignore_rules()

    def inspect(self, key: str, *, leaving: str | None = None) -> None:
        """Raises a `Failure` that says why not. `leaving` is the key that a move frees."""
        try:
            if key not in self.places:
                self.places[key] = self._place_of(key, leaving)
        except OSError as error:
            raise Invalid(f"the file {key!r} cannot be written: {error.strerror}") from None
        except Failure as failure:
            raise type(failure)(f"the file {key!r} cannot be written: {failure}") from None

    def _place_of(self, key: str, leaving: str | None) -> TargetFile:
        _check_spelling(key)
        folder, nearest, status = "", "", None
        for name in key.split("/"):
            path = prefix_of(folder) + name
            if ignored := self._rules.match_name(path, is_folder=path != key):
                raise Invalid(f"{ignored.reason}, so choose another key")
            status = self._status_of(path)
            self._claim(folder, name, exists=folder == nearest, is_new=not status, leaving=leaving)
            if path != key:
                if path in self.places or (status and not stat.S_ISDIR(status.st_mode)):
                    raise Invalid(f"{path!r} is not a folder")
                self._on_the_way.add(path)
                folder, nearest = path, path if status else nearest
        if key in self._on_the_way:
            raise Invalid("it is a folder")
        for path in (nearest, key) if status else (nearest,):
            if not os.access(self._tree.root / path, os.W_OK):
                raise Invalid("it or its folder is read-only")
        return self._as_last_read(key, nearest, exists=status is not None)

    def _status_of(self, path: str) -> os.stat_result | None:
        try:
            status = (self._tree.root / path).lstat()
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(status.st_mode):
            raise Invalid(f"{path!r} is a link, and nothing is written through one")
        return status

    def _claim(
        self, folder: str, name: str, *, exists: bool, is_new: bool, leaving: str | None
    ) -> None:
        if folder not in self._spellings:
            self._spellings[folder] = defaultdict(set)
            for each in (self._tree.root / folder).iterdir() if exists else ():
                self._spellings[folder][_folded(each.name)].add(each.name)
        alike = self._spellings[folder][_folded(name)]
        # Where the file system takes both for one name, not even a move can go between them.
        others = {prefix_of(folder) + each for each in alike} - {leaving if is_new else None}
        if others and name not in alike:
            raise Conflict(
                f"{min(others)!a} exists, and some systems cannot tell the two names apart"
            )
        alike.add(name)

    def _as_last_read(self, key: str, nearest: str, *, exists: bool) -> TargetFile:
        file = self._tree.read(key) if exists else None
        entry = self._entries.get(key, FileState())
        if (file and file.digest) != entry.digest:
            if file and entry.problem:
                raise Conflict(f"it is skipped until it is mended on disk, since {entry.problem}")
            raise Conflict(
                "it has changed on disk since it was read, and nothing was changed here: "
                "read the document again in a moment, then retry"
            )
        if not file:
            return TargetFile(nearest)
        attributes = _extended_attributes(self._tree.root / key)
        return TargetFile(nearest, file.status, file.encoding, file.digest, attributes)


def _extended_attributes(path: Path) -> dict[str, bytes]:
    attributes = {}
    if sys.platform == "linux":  # Python offers them nowhere else.
        with suppress(OSError):
            for name in os.listxattr(path):
                attributes[name] = os.getxattr(path, name)
    return attributes


def _check_spelling(key: str) -> None:
    names = key.split("/")
    if is_hidden(key):
        raise Invalid(
            "a key is a path within the folder, no part of which is empty or starts with ."
        )
    if not is_markdown(key):
        raise Invalid(f"its name must end in one of {', '.join(MARKDOWN_EXTENSIONS)}")
    if any(len(name.encode()) > _MAX_NAME_BYTES for name in names):
        raise Invalid(f"a part of its path is longer than {_MAX_NAME_BYTES} bytes")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


class _Text(NamedTuple):
    body: bytes
    like: TargetFile
    """The file whose encoding and permissions it keeps."""


class WriteBack:
    """Only the last state of each key matters, however many writes led to it."""

    def __init__(
        self,
        folder: Folder,
        places: Mapping[str, TargetFile],
        outbox: Outbox,
    ) -> None:
        self.staged: list[str] = []
        self.positions: dict[str, list[int]] = defaultdict(list)
        """Of the changes that concern each file."""
        self._folder = folder
        self._places = places
        self._outbox = outbox
        self._texts: dict[str, _Text | None] = {}
        self._moved_to: dict[str, str] = {}

    def take(self, write: Write, outcome: WriteResult) -> None:
        if outcome.kind is None:
            return
        old_key, key = write.address.key, outcome.document.key
        for each in {old_key, key}:
            self.positions[each].append(outcome.position)
        before = self._texts.get(old_key) or _Text(b"", self._places.get(old_key) or TargetFile(""))
        if isinstance(write, Delete | Move) and old_key in self._places:
            self._texts[old_key] = None
        if isinstance(write, Move):
            self._moved_to[old_key] = key
        if not isinstance(write, Delete):
            assert outcome.document.body is not None
            self._texts[key] = before._replace(body=outcome.document.body)

    def stage(self) -> tuple[list[FileOperation], dict[str, FileState | None]]:
        """Blocks. Returns what is left to do after the commit, and the ledger's new entries."""
        root = self._folder.tree.root
        chores: list[FileOperation] = []
        entries: dict[str, FileState | None] = {}
        for key, text in self._texts.items():
            place = self._places[key]
            stamp = stamp_of(place.status) if place.status else NO_STAMP
            if text is None:
                entries[key] = None
                chores.append(FileOperation(key, stamp, moved_to=self._successor_of(key)))
                continue
            data = text.like.encoding.encode(text.body.decode())
            if (digest := digest_of(data)) != place.digest:
                self.staged.append(staged := self._outbox.hidden_path(self._folder, place.folder))
                stage(root / staged, data, text.like.status, text.like.attributes)
                chores.append(FileOperation(key, stamp, staged))
                # With no stamp the watcher reads the file back, so whatever is there wins.
                entries[key] = FileState(NO_STAMP, digest)
        sync_folders(root, (self._places[each.key].folder for each in chores if each.staged))
        return chores, entries

    def _successor_of(self, key: str) -> str | None:
        new_key = self._moved_to.get(key)
        return new_key if new_key and self._texts.get(new_key) else None


_Answer = TypeVar("_Answer", bound=WriteResult | Failure)

_PATIENCE_SECONDS = 10


class WriteBackHook(WriteHook):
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
        self._aftermath = writer.transaction_hooks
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
            self._aftermath.on_commit(partial(self._outbox.finish, folder, strays))

        if is_needed := bool(strays or await self._outbox.pending(folder)):
            await self._writer.run(finish_next)
        return is_needed

    async def apply(
        self, transaction: Transaction, drafts: Sequence[PreparedWrite | Failure]
    ) -> list[WriteResult | Failure]:
        if not self._bindings:
            return await commit.apply(transaction, drafts, self._options)
        admitted, watched = await self._admit(transaction, drafts)
        outcomes = await commit.apply(transaction, admitted, self._options)
        for folder, (own, write_back) in watched.items():
            for index, draft in own.items():
                if isinstance(outcome := outcomes[index], WriteResult):
                    write_back.take(draft.write, outcome)
            await self._prepare(transaction, folder, write_back)
        return outcomes

    async def dry_run(self, draft: PreparedWrite, transaction: Transaction) -> None:
        """Raises the `Failure` with which its folder would refuse the write."""
        [admitted], _ = await self._admit(transaction, [draft])
        if isinstance(admitted, Failure):
            raise admitted

    def with_warnings(self, outcomes: list[_Answer]) -> list[_Answer]:
        """For outcomes that have just been committed."""
        return list(map(self._with_warning, outcomes)) if self._warnings else outcomes

    def _with_warning(self, outcome: _Answer) -> _Answer:
        if isinstance(outcome, WriteResult) and outcome.kind and outcome.position in self._warnings:
            return outcome._replace(warning=self._warnings.pop(outcome.position))
        return outcome

    async def _admit(
        self, transaction: Transaction, drafts: Sequence[PreparedWrite | Failure]
    ) -> tuple[
        list[PreparedWrite | Failure], dict[Folder, tuple[dict[int, PreparedWrite], WriteBack]]
    ]:
        """The drafts or their refusals and, by folder and index, those that may change a file."""
        admitted = list(drafts)
        watched: dict[Folder, dict[int, PreparedWrite]] = defaultdict(dict)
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
            entries = await state.load(transaction, folder.collection, keys)
            inspector = PathChecker(folder.tree, entries)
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

        self._aftermath.on_rollback(
            partial(asyncio.to_thread, outbox.discard, folder.tree.root, write_back.staged)
        )
        try:
            chores, entries = await asyncio.to_thread(write_back.stage)
        except OSError as error:
            raise Unavailable(
                f"cannot write in the folder of {folder.collection!r}, and nothing was changed: "
                f"{error.strerror}"
            ) from None
        await state.save(transaction, folder.collection, entries)
        await self._outbox.add(transaction, folder, chores)
        if chores:
            self._aftermath.on_commit(finish)


def _fitted(draft: PreparedWrite, folder: Folder) -> PreparedWrite:
    """The draft in the folder's language. Raises a `Failure` if no file could hold it."""
    write = draft.write
    folder.check_open_to(draft.author)
    if isinstance(write, Put | Update | SetExpiry) and isinstance(write.ttl, int):
        raise Invalid(f"a document in {folder.collection!r} lasts as its file does: leave out ttl")
    if isinstance(write, Move) and folder.state is State.SCANNING:
        raise Unavailable(
            f"the folder of {folder.collection!r} is still being read, so a move would miss links "
            "that it must correct, and nothing was changed: try again shortly"
        )
    if isinstance(write, Put) and write.address.lang not in (None, folder.lang):
        raise Invalid(f"the files of {folder.collection!r} are in {folder.lang!r}: leave out lang")
    return _in_language_of(folder, draft)


def _in_language_of(folder: Folder, draft: PreparedWrite) -> PreparedWrite:
    if draft.write.address.lang is not None:
        return draft
    address = draft.write.address._replace(lang=folder.lang)
    return draft._replace(write=replace(draft.write, address=address))


async def _needs_no_write_back(
    transaction: Transaction, draft: PreparedWrite, folder: Folder
) -> bool:
    """Whether it deletes or purges a document that has no file, which no change on disk could."""
    if draft.author.writes_files or not isinstance(draft.write, Delete):
        return False
    _, key, lang = draft.write.address
    if lang not in (None, folder.lang):
        return True
    entries = await state.load(transaction, folder.collection, [key])
    return entries.get(key, state.FileState()).digest is None


def _keys_of(write: Write) -> tuple[str, ...]:
    """Those whose files it may change."""
    if isinstance(write, Move):
        return write.address.key, write.new_key
    if isinstance(write, Delete) or (isinstance(write, Put | Update) and write.text is not KEEP):
        return (write.address.key,)
    return ()


def _refusals(
    drafts: dict[int, PreparedWrite],
    folder: Folder,
    entries: dict[str, state.FileState],
    inspector: PathChecker,
) -> dict[int, Failure]:
    if not folder.is_present():
        absent = f"the folder of {folder.collection!r} is missing, or has yet to be read"
        return dict.fromkeys(drafts, Unavailable(f"{absent}, and nothing was changed"))
    refusals: dict[int, Failure] = {}
    for index, draft in drafts.items():
        write, key = draft.write, draft.write.address.key
        # A document from before the binding may have no file, nor a key that could name one.
        has_file = entries.get(key, state.FileState()).digest is not None
        try:
            if has_file or isinstance(write, Put | Update):
                inspector.inspect(key)
            if isinstance(write, Move):
                inspector.inspect(write.new_key, leaving=key)
        except Failure as failure:
            refusals[index] = failure
    return refusals
