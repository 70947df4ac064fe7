"""Sync documents from the files that changed, one batch per transaction.

Files are read inside the transaction, so no write-back is ever half done and then undone by a stale
read.
"""

import asyncio
import logging
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from storage.db.engine import Transaction
from storage.documents import (
    KEEP,
    Delete,
    DocumentRef,
    Move,
    Put,
    SetExpiry,
    Write,
    WriteResult,
    conflict_copy_key,
)
from storage.errors import Failure
from storage.files import NO_SIGNATURE, TextFile, Undecodable, content_digest, stable_file_signature
from storage.folders import state
from storage.folders.commit_finder import CommittedFile
from storage.folders.provenance import Provenance, load_provenance
from storage.folders.state import WATCHER, FileState, Folder
from storage.git import attributions, outbox
from storage.git.history import GitCommit
from storage.options import StoreOptions
from storage.read.documents import DocumentReader
from storage.read.records import key_variants
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

BATCH_FILES = 256
_BATCH_BYTES = 2 * 1024 * 1024
_MAX_SEPARATE_COMMITS = 100
"""With up to this many git commits in a pass, no change set mixes the files of two."""
_EMPTY_DIGEST = content_digest(b"")


class _FileRead(NamedTuple):
    """A file as read, or why it could not be, with the signature that it had just before."""

    signature: str
    file: TextFile | Failure


class SyncPass:
    """One pass over the files that have changed or been removed."""

    def __init__(
        self,
        folder: Folder,
        writer: Writer,
        options: StoreOptions,
        changed: Iterable[str],
        removed: Mapping[str, FileState],
        committed: Mapping[str, CommittedFile],
    ) -> None:
        """`committed` has the git commits of those files that have one, oldest first."""
        self._committed = committed
        order = dict.fromkeys(file.commit.hash for file in committed.values())
        ranks = {commit: rank for rank, commit in enumerate(order)}
        self._ranks = {
            key: ranks[file.commit.hash] - len(ranks)
            for key, file in committed.items()
            if len(ranks) <= _MAX_SEPARATE_COMMITS
        }
        self.unread = deque(sorted(changed, key=self._sort_key))
        self._changed = frozenset(self.unread)
        self.removed = set(removed)
        """The keys of the removed files, less those that turn out to have been renamed."""
        self.skipped: dict[str, str] = {}
        self.unsettled: set[str] = set()
        """The files that were read so soon after a change that they must be read again."""
        self._folder = folder
        self._writer = writer
        self._options = options
        self._removed_by_digest: dict[bytes | None, set[str]] = defaultdict(set)
        self._removed_by_name: dict[tuple[bytes | None, str], set[str]] = defaultdict(set)
        for key, file_state in removed.items():
            self._removed_by_name[file_state.digest, _basename(key)].add(key)
            if file_state.digest != _EMPTY_DIGEST:
                self._removed_by_digest[file_state.digest].add(key)

    async def sync_batch(self, transaction: Transaction) -> list[WriteResult | Failure]:
        """Read the next batch of changed files, and write their documents and file states."""
        if not await self._is_current():
            self.unread.clear()
            return []
        reads = await asyncio.to_thread(self._read_batch)
        for key in await self._find_unpushed(transaction, reads):
            del reads[key]
        stored = await state.load(transaction, self._folder.collection, reads)
        known = dict(stored)
        files = {key: read.file for key, read in reads.items() if isinstance(read.file, TextFile)}
        file_states: dict[str, FileState | None] = {}
        new = {key: file for key, file in files.items() if not known.get(key, FileState()).digest}
        existing = await self._find_existing(transaction, new)
        # These files were listed, so they are not ignored.
        hidden = [document.number for document in existing.values() if document.is_ignored]
        await state.set_hidden(transaction, dict.fromkeys(hidden, state.NOT_HIDDEN))
        vacant = [key for key in new if not (key in existing and existing[key].is_live)]
        equivalent = await self._find_equivalent(transaction, vacant)
        copies = await self._save_conflict_copies(transaction, existing | equivalent, files)
        results: dict[str, WriteResult | Failure] = {
            key: failure for key, failure in copies.items() if isinstance(failure, Failure)
        }
        respellings = [
            Move(document.ref, key) for key, document in equivalent.items() if key not in results
        ]
        moves = await self._apply(transaction, respellings)
        moves += await self._apply_renames(transaction, files, known, file_states)

        puts = {
            key: Put(self._ref_for(key), file.text.encode(), KEEP, skip_unchanged=True)
            for key, file in files.items()
            if key not in results
        }
        results.update(zip(puts, await self._apply(transaction, list(puts.values())), strict=True))
        for key, read in reads.items():
            file_state = self._build_file_state(
                key, read, results.get(key), known.get(key, FileState())
            )
            if file_state != stored.get(key):
                file_states[key] = file_state
        await state.save(transaction, self._folder.collection, file_states)
        unmodified = {
            key: result
            for key, result in results.items()
            if key in self._committed and self._committed[key].digest == files[key].digest
        }
        await self._attribute_revisions(transaction, unmodified, moves)
        if len(unmodified) == len(results):
            self._describe(unmodified)
        return [*copies.values(), *moves, *results.values()]

    def removal_batches(self) -> Iterator[list[str]]:
        """Yield the keys of the removed files, in the batches to pass to `remove`."""
        for _, group in groupby(sorted(self.removed, key=self._sort_key), self._ranks.get):
            while batch := list(islice(group, BATCH_FILES)):
                yield batch

    async def remove(
        self, keys: Sequence[str], transaction: Transaction
    ) -> list[WriteResult | Failure]:
        """Delete the documents and file states of those files, if they are still missing."""
        removed = await self._load_still_removed(transaction, keys)
        await state.save(transaction, self._folder.collection, dict.fromkeys(removed))
        stored = [key for key, file_state in removed.items() if file_state.digest]
        results = await self._apply(transaction, [Delete(self._ref_for(key)) for key in stored])
        commits = {
            result.position: self._committed[key].commit
            for key, result in zip(stored, results, strict=True)
            if key in self._committed and isinstance(result, WriteResult)
        }
        await attributions.save(transaction, commits)
        if len(commits) == len(stored):
            self._describe(stored)
        return results

    async def _attribute_revisions(
        self,
        transaction: Transaction,
        results: Mapping[str, WriteResult | Failure],
        moves: Iterable[WriteResult | Failure],
    ) -> None:
        """Record the git commit of each file's current revision.

        If the file was synced before it was committed, the change of its time is logged too.
        """
        moved = {move.position for move in moves if isinstance(move, WriteResult)}
        commits: dict[int, GitCommit] = {}
        older: dict[int, str] = {}
        for key, result in results.items():
            if isinstance(result, WriteResult):
                commits[revision := result.document.revision] = self._committed[key].commit
                if not result.kind and revision not in moved:
                    older[revision] = key
        is_from_file = await attributions.find_attributable(transaction, commits)
        commits = {revision: commits[revision] for revision in is_from_file}
        retimed = [key for revision, key in older.items() if is_from_file.get(revision)]
        writes = [SetExpiry(self._ref_for(key), None) for key in retimed]
        for key, result in zip(retimed, await self._apply(transaction, writes), strict=True):
            if isinstance(result, WriteResult):
                commits[result.position] = self._committed[key].commit
        await attributions.save(transaction, commits)

    def _describe(self, keys: Iterable[str]) -> None:
        """Give the change set the subject of its files' commit, if they all have the same one."""
        if len(commits := {self._committed[key].commit for key in keys}) == 1:
            self._writer.set_summary(commits.pop().subject)

    def _sort_key(self, key: str) -> tuple[int, str]:
        return self._ranks.get(key, 0), key

    async def _find_unpushed(self, transaction: Transaction, keys: Iterable[str]) -> set[str]:
        """Return the keys whose documents are ahead of the checkout, and so must be left alone."""
        if not self._folder.git:
            return set()
        return await outbox.find_pending_keys(transaction, self._folder.collection, keys)

    async def _find_existing(
        self, transaction: Transaction, keys: Iterable[str]
    ) -> dict[str, Provenance]:
        """Return the documents, live or deleted, that already have the keys of new files."""
        folder = self._folder
        documents = await load_provenance(
            transaction, folder.collection, keys, self._options.clock()
        )
        return {ref.key: documents[ref] for ref in documents if ref.lang == folder.lang_of(ref.key)}

    async def _find_equivalent(
        self, transaction: Transaction, keys: Iterable[str]
    ) -> dict[str, Provenance]:
        """Return, by key, a live document with no file that has it in another Unicode form."""
        key_by_variant = {
            variant: key
            for key in keys
            for variant in key_variants(key)
            if variant not in self._changed
        }
        documents = await self._find_existing(transaction, key_by_variant)
        with_files = await state.load(transaction, self._folder.collection, documents)
        return {
            key_by_variant[variant]: document
            for variant, document in documents.items()
            if document.is_live and variant not in with_files
        }

    async def _save_conflict_copies(
        self,
        transaction: Transaction,
        existing: Mapping[str, Provenance],
        files: Mapping[str, TextFile],
    ) -> dict[str, WriteResult | Failure]:
        """Save a conflict copy of each text from the API that a new file is about to replace."""
        reader = DocumentReader(transaction, self._options)
        results = {}
        for key, document in existing.items():
            if not document.is_live or not document.is_text_edited:
                continue
            if document.digest == content_digest(files[key].text.encode()):
                continue
            [edited] = await reader.at_revisions([document.revision])
            copy = self._ref_for(conflict_copy_key(key, document.revision))
            put = Put(copy, edited.body or b"", document.given_meta, skip_unchanged=True)
            [results[key]] = await self._apply(transaction, [put])
            if isinstance(result := results[key], WriteResult) and result.kind:
                logger.warning(
                    "%a: the file %a replaces a text written through the API, which is kept as %a",
                    copy.collection,
                    key,
                    copy.key,
                )
        return results

    def _read_batch(self) -> dict[str, _FileRead]:
        tree = self._folder.tree
        reads: dict[str, _FileRead] = {}
        size, rank = 0, self._ranks.get(self.unread[0])
        while self.unread and len(reads) < BATCH_FILES and size < _BATCH_BYTES:
            if self._ranks.get(self.unread[0]) != rank:
                break
            key = self.unread.popleft()
            try:
                # Take the signature first, so that a change during the read is detected later.
                signature = stable_file_signature((tree.root / key).stat())
            except OSError:
                signature = NO_SIGNATURE
            try:
                reads[key] = _FileRead(signature, file := tree.read(key))
                size += file.status.st_size
            except Failure as failure:
                if os.path.lexists(tree.root / key):
                    reads[key] = _FileRead(signature, failure)
        return reads

    def _build_file_state(
        self, key: str, read: _FileRead, result: WriteResult | Failure | None, old: FileState
    ) -> FileState:
        signature, file = read
        if isinstance(file, TextFile | Undecodable) and signature == NO_SIGNATURE:
            self.unsettled.add(key)
        if not (isinstance(file, TextFile) and isinstance(result, WriteResult)):
            self.skipped[key] = problem = str(result or file)
            # Any other failure may be transient or depend on a setting, so the file is read again.
            stable_signature = signature if isinstance(file, Undecodable) else NO_SIGNATURE
            return old._replace(signature=stable_signature, problem=problem)
        if result.kind and result.warning:
            logger.warning("%a: %a: %a", self._folder.collection, key, result.warning)
        return FileState(signature, file.digest)

    async def _apply_renames(
        self,
        transaction: Transaction,
        files: Mapping[str, TextFile],
        known: dict[str, FileState],
        file_states: dict[str, FileState | None],
    ) -> list[WriteResult | Failure]:
        """Detect renames: a new file with the content of a removed one moves its document."""
        new = {key: file for key, file in files.items() if key not in known}
        new_keys = {
            old: key for key in new if (old := self._claim_rename_source(key, new[key].digest))
        }
        removed = await self._load_still_removed(transaction, list(new_keys))
        moves = [
            Move(self._ref_for(old), new_keys[old], new_lang=self._folder.lang_of(new_keys[old]))
            for old in removed
        ]
        results = await self._apply(transaction, moves)
        for old, result in zip(removed, results, strict=True):
            if isinstance(result, WriteResult):
                known[new_keys[old]], file_states[old] = removed[old], None
                self.removed.remove(old)
        return results

    def _claim_rename_source(self, key: str, digest: bytes) -> str | None:
        """Claim a removed file with that digest, preferring one of the same name."""
        same_name = self._removed_by_name.get((digest, _basename(key)))
        candidates = same_name or self._removed_by_digest.get(digest)
        if not candidates:
            return None
        origin = candidates.pop()
        self._removed_by_digest[digest].discard(origin)
        self._removed_by_name[digest, _basename(origin)].discard(origin)
        return origin

    async def _load_still_removed(
        self, transaction: Transaction, keys: Sequence[str]
    ) -> dict[str, FileState]:
        if not keys:
            return {}
        listing = await asyncio.to_thread(self._folder.tree.list, set(keys))
        synced = set(keys) - await self._find_unpushed(transaction, keys)
        missing = filter(listing.is_missing, synced) if await self._is_current() else ()
        return await state.load(transaction, self._folder.collection, missing)

    async def _is_current(self) -> bool:
        folder = self._folder
        return folder.is_bound and await asyncio.to_thread(folder.is_present)

    async def _apply(
        self, transaction: Transaction, writes: Sequence[Write]
    ) -> list[WriteResult | Failure]:
        return (
            await self._writer.apply(transaction, writes, WATCHER, exact_refs=True)
            if writes
            else []
        )

    def _ref_for(self, key: str) -> DocumentRef:
        return DocumentRef(self._folder.collection, key, self._folder.lang_of(key))


def _basename(key: str) -> str:
    return key.rpartition("/")[2]
