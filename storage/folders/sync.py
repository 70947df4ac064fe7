"""Bringing documents into step with files that differ, a batch to a transaction.

Files are read within the transaction. No write-back is then half done, so none is undone.
"""

import asyncio
import logging
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from storage.db.engine import Transaction
from storage.documents import KEEP, Delete, DocumentRef, Move, Put, Write, WriteResult
from storage.errors import Failure
from storage.files import NO_STAMP, File, Undecodable, digest_of, lasting_stamp_of
from storage.folders import importer, state
from storage.folders.importer import Provenance
from storage.folders.state import WATCHER, FileState, Folder
from storage.options import StoreOptions
from storage.read.documents import DocumentReader
from storage.read.records import key_variants
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

BATCH_FILES = 256
_BATCH_BYTES = 2 * 1024 * 1024
_OF_NO_BYTES = digest_of(b"")
_CONFLICT_MARK = re.compile(r"\.conflict-\d+(?=\.\w+\Z)")


class _Reading(NamedTuple):
    stamp: str
    file: File | Failure


class SyncPass:
    """One pass over the files that have `changed`, or are `gone`."""

    def __init__(
        self,
        folder: Folder,
        writer: Writer,
        options: StoreOptions,
        changed: Iterable[str],
        gone: Mapping[str, FileState],
    ) -> None:
        self.unread = deque(sorted(changed))
        self._changed = frozenset(self.unread)
        self.gone = set(gone)
        """Less those that turn out to have moved."""
        self.skipped: dict[str, str] = {}
        self.unsettled: set[str] = set()
        """Read so soon after a change that they must be read again."""
        self._folder = folder
        self._writer = writer
        self._options = options
        self._gone_by_digest: dict[bytes | None, set[str]] = defaultdict(set)
        self._gone_by_name: dict[tuple[bytes | None, str], set[str]] = defaultdict(set)
        for key, entry in gone.items():
            self._gone_by_name[entry.digest, _name_of(key)].add(key)
            if entry.digest != _OF_NO_BYTES:
                self._gone_by_digest[entry.digest].add(key)

    async def read_some(self, transaction: Transaction) -> list[WriteResult | Failure]:
        if not await self._is_current():
            self.unread.clear()
            return []
        readings = await asyncio.to_thread(self._read_batch)
        stored = await state.load(transaction, self._folder.collection, readings)
        known = dict(stored)
        files = {key: each.file for key, each in readings.items() if isinstance(each.file, File)}
        entries: dict[str, FileState | None] = {}
        new = {key: file for key, file in files.items() if not known.get(key, FileState()).digest}
        earlier = await self._earlier_documents(transaction, new)
        # These files were listed, so they are not ignored.
        hidden = [document.number for document in earlier.values() if document.is_ignored]
        await state.set_hidden(transaction, dict.fromkeys(hidden, state.NOT_HIDDEN))
        vacant = [key for key in new if not (key in earlier and earlier[key].is_live)]
        equivalent = await self._equivalent_documents(transaction, vacant)
        copies = await self._copy_edited(transaction, earlier | equivalent, files)
        outcomes: dict[str, WriteResult | Failure] = {
            key: failure for key, failure in copies.items() if isinstance(failure, Failure)
        }
        respellings = [
            Move(document.address, key)
            for key, document in equivalent.items()
            if key not in outcomes
        ]
        moves = await self._apply(transaction, respellings)
        moves += await self._move(transaction, files, known, entries)

        puts = {
            key: Put(self._address(key), file.text.encode(), KEEP, skip_unchanged=True)
            for key, file in files.items()
            if key not in outcomes
        }
        outcomes.update(zip(puts, await self._apply(transaction, list(puts.values())), strict=True))
        for key, reading in readings.items():
            entry = self._entry_of(key, reading, outcomes.get(key), known.get(key, FileState()))
            if entry != stored.get(key):
                entries[key] = entry
        await state.save(transaction, self._folder.collection, entries)
        return [*copies.values(), *moves, *outcomes.values()]

    async def remove(
        self, keys: Sequence[str], transaction: Transaction
    ) -> list[WriteResult | Failure]:
        gone = await self._still_gone(transaction, keys)
        await state.save(transaction, self._folder.collection, dict.fromkeys(gone))
        stored = [key for key, entry in gone.items() if entry.digest]
        return await self._apply(transaction, [Delete(self._address(key)) for key in stored])

    async def _earlier_documents(
        self, transaction: Transaction, keys: Iterable[str]
    ) -> dict[str, Provenance]:
        """Return the documents, live or deleted, that already have the keys of new files."""
        folder = self._folder
        found = await importer.load(transaction, folder.collection, keys, self._options.clock())
        return {address.key: found[address] for address in found if address.lang == folder.lang}

    async def _equivalent_documents(
        self, transaction: Transaction, keys: Iterable[str]
    ) -> dict[str, Provenance]:
        """Return, by key, a live document with no file that has it in another Unicode form."""
        key_by_variant = {
            variant: key
            for key in keys
            for variant in key_variants(key)
            if variant not in self._changed
        }
        found = await self._earlier_documents(transaction, key_by_variant)
        with_files = await state.load(transaction, self._folder.collection, found)
        return {
            key_by_variant[variant]: document
            for variant, document in found.items()
            if document.is_live and variant not in with_files
        }

    async def _copy_edited(
        self, transaction: Transaction, earlier: Mapping[str, Provenance], files: Mapping[str, File]
    ) -> dict[str, WriteResult | Failure]:
        """Save a conflict copy of each text from the API that a new file is about to replace."""
        reader = DocumentReader(transaction, self._options)
        outcomes = {}
        for key, document in earlier.items():
            if not document.is_live or not document.is_text_edited:
                continue
            if document.digest == digest_of(files[key].text.encode()):
                continue
            [edited] = await reader.at_revisions([document.revision])
            stem, _, extension = key.rpartition(".")
            copy = self._address(f"{stem}.conflict-{document.revision}.{extension}")
            put = Put(copy, edited.body or b"", document.given_meta, skip_unchanged=True)
            [outcomes[key]] = await self._apply(transaction, [put])
            if isinstance(outcome := outcomes[key], WriteResult) and outcome.kind:
                logger.warning(
                    "%a: the file %a replaces a text written through the API, which is kept as %a",
                    copy.collection,
                    key,
                    copy.key,
                )
        return outcomes

    def _read_batch(self) -> dict[str, _Reading]:
        tree = self._folder.tree
        readings: dict[str, _Reading] = {}
        size = 0
        while self.unread and len(readings) < BATCH_FILES and size < _BATCH_BYTES:
            key = self.unread.popleft()
            try:
                # The stamp comes first, so that a change during the reading shows later.
                stamp = lasting_stamp_of((tree.root / key).stat())
            except OSError:
                stamp = NO_STAMP
            try:
                readings[key] = _Reading(stamp, file := tree.read(key))
                size += file.status.st_size
            except Failure as failure:
                if os.path.lexists(tree.root / key):
                    readings[key] = _Reading(stamp, failure)
        return readings

    def _entry_of(
        self, key: str, reading: _Reading, outcome: WriteResult | Failure | None, old: FileState
    ) -> FileState:
        stamp, file = reading
        if isinstance(file, File | Undecodable) and stamp == NO_STAMP:
            self.unsettled.add(key)
        if not (isinstance(file, File) and isinstance(outcome, WriteResult)):
            self.skipped[key] = problem = str(outcome or file)
            # Any other failure may pass, or depends on a setting.
            lasting = stamp if isinstance(file, Undecodable) else NO_STAMP
            return old._replace(stamp=lasting, problem=problem)
        if outcome.kind and outcome.warning:
            logger.warning("%a: %a: %a", self._folder.collection, key, outcome.warning)
        return FileState(stamp, file.digest)

    async def _move(
        self,
        transaction: Transaction,
        files: Mapping[str, File],
        known: dict[str, FileState],
        entries: dict[str, FileState | None],
    ) -> list[WriteResult | Failure]:
        """A new file with the bytes of one that has gone is that file, renamed."""
        new = {key: file for key, file in files.items() if key not in known}
        new_keys = {old: key for key in new if (old := self._origin_of(key, new[key].digest))}
        gone = await self._still_gone(transaction, list(new_keys))
        moves = [Move(self._address(old), new_keys[old]) for old in gone]
        outcomes = await self._apply(transaction, moves)
        for old, outcome in zip(gone, outcomes, strict=True):
            if isinstance(outcome, WriteResult):
                known[new_keys[old]], entries[old] = gone[old], None
                self.gone.remove(old)
        return outcomes

    def _origin_of(self, key: str, digest: bytes) -> str | None:
        """Each is given out once. Among equal files, one of the same name comes first."""
        alike = self._gone_by_name.get((digest, _name_of(key))) or self._gone_by_digest.get(digest)
        if not alike:
            return None
        origin = alike.pop()
        self._gone_by_digest[digest].discard(origin)
        self._gone_by_name[digest, _name_of(origin)].discard(origin)
        return origin

    async def _still_gone(
        self, transaction: Transaction, keys: Sequence[str]
    ) -> dict[str, FileState]:
        if not keys:
            return {}
        listing = await asyncio.to_thread(self._folder.tree.list, set(keys))
        lacking = filter(listing.lacks, keys) if await self._is_current() else ()
        return await state.load(transaction, self._folder.collection, lacking)

    async def _is_current(self) -> bool:
        folder = self._folder
        return folder.is_bound and await asyncio.to_thread(folder.is_present)

    async def _apply(
        self, transaction: Transaction, writes: Sequence[Write]
    ) -> list[WriteResult | Failure]:
        return (
            await self._writer.apply(transaction, writes, WATCHER, exact_addresses=True)
            if writes
            else []
        )

    def _address(self, key: str) -> DocumentRef:
        return DocumentRef(self._folder.collection, key, self._folder.lang)


def original_of(key: str) -> str:
    """Return the key that a conflict copy was made from. Any other key is returned unchanged."""
    return _CONFLICT_MARK.sub("", key)


def _name_of(key: str) -> str:
    return key.rpartition("/")[2]
