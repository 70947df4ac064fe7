"""Delete and hide the documents whose files are ignored, and reveal them when that ends."""

import asyncio
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Row, Transaction, in_chunks, placeholders
from storage.documents import Delete, DocumentRef, WriteResult, strip_conflict_suffix
from storage.errors import Failure
from storage.folders import state
from storage.folders.gitignore import IgnoreRules
from storage.folders.state import WATCHER, Folder
from storage.write.writer import Writer

_HAS_FILE = """EXISTS (SELECT 1 FROM folder_files f
    WHERE f.collection = d.collection AND f.key = d.key AND f.digest IS NOT NULL)"""
_SELECT = f"""SELECT number, key, lang, is_ignored, deleted_at IS NULL, {_HAS_FILE},
        EXISTS (SELECT 1 FROM import_origins WHERE document = d.number) OR
        EXISTS (SELECT 1 FROM revisions WHERE document = d.number
            AND transport IN ('watch', 'git'))
    FROM documents d WHERE collection = ?"""


class _IgnoreCandidate(NamedTuple):
    number: int
    key: str
    lang: str
    mark: int
    """The value of `documents.is_ignored`, which `storage.folders.state` explains."""
    is_live: bool
    has_file_state: bool
    is_from_file: bool


class IgnoredDocuments:
    """Applies the ignore rules of one folder to the documents of its collection."""

    def __init__(self, folder: Folder, writer: Writer) -> None:
        self._folder = folder
        self._writer = writer

    async def find_outdated(
        self, database: Reader, unlisted: Iterable[str], *, rules_may_have_changed: bool
    ) -> list[str]:
        """Return the keys that `update` would change.

        `unlisted` are the keys that have a file state but are missing from a listing. If the rules
        may have changed, the documents that are deleted or have no file are checked as well.
        """
        rows = await self._fetch_rows(database, unlisted)
        if rules_may_have_changed:
            rows += await database.fetch(
                f"{_SELECT} AND (deleted_at IS NOT NULL OR NOT {_HAS_FILE})",
                (self._folder.collection,),
            )
        return sorted({document.key for document in await self._find_changed_marks(rows)})

    async def update(
        self, keys: Sequence[str], transaction: Transaction
    ) -> list[WriteResult | Failure]:
        """Delete and hide those documents in one commit, so that no read comes between the two."""
        collection = self._folder.collection
        if not self._folder.is_bound:
            return []
        new_marks = await self._find_changed_marks(await self._fetch_rows(transaction, keys))
        live = [document for document in new_marks if document.is_live]
        deletes = [
            Delete(DocumentRef(collection, document.key, document.lang)) for document in live
        ]
        results = await self._writer.apply(transaction, deletes, WATCHER, exact_refs=True)
        await state.save(transaction, collection, {document.key: None for document in live})
        await state.mark_deleted_by_rule(transaction, (document.number for document in live))
        await state.set_hidden(
            transaction, {document.number: mark for document, mark in new_marks.items()}
        )
        return results

    async def _fetch_rows(self, database: Reader, keys: Iterable[str]) -> list[Row]:
        rows = []
        for chunk in in_chunks(list(keys)):
            sql = f"{_SELECT} AND key IN ({placeholders(chunk)})"
            rows += await database.fetch(sql, (self._folder.collection, *chunk))
        return rows

    async def _find_changed_marks(self, rows: Sequence[Row]) -> dict[_IgnoreCandidate, int]:
        documents = await map_cooperatively(_IgnoreCandidate._make, rows)

        def decide() -> dict[_IgnoreCandidate, int]:
            rules = self._folder.tree.ignore_rules()
            new_marks = {}
            for document in documents:
                with suppress(Failure):  # A document keeps its mark while its rules are unreadable.
                    if (mark := self._compute_mark(document, rules)) != document.mark:
                        new_marks[document] = mark
            return new_marks if self._folder.is_present() else {}

        return await asyncio.to_thread(decide) if documents else {}

    def _compute_mark(self, document: _IgnoreCandidate, rules: IgnoreRules) -> int:
        root = self._folder.tree.root
        key = document.key
        if not os.path.lexists(root / key):
            key = strip_conflict_suffix(key)
        if document.is_live:
            has_file = document.has_file_state and document.lang == self._folder.lang_of(
                document.key
            )
            if not (has_file or (document.is_from_file and os.path.lexists(root / key))):
                return state.NOT_HIDDEN
        if document.mark and not self._exists(state.path_of_cause(key, document.mark)):
            return document.mark
        ignored = next(filter(None, map(rules.match_file, {key, document.key})), None)
        return state.mark_for(ignored) if ignored else state.NOT_HIDDEN

    def _exists(self, path: str) -> bool:
        """Whether the path exists. An empty root does not count, since it may be a mount point."""
        root = self._folder.tree.root
        if path:
            return os.path.lexists(root / path)
        with suppress(OSError), os.scandir(root) as entries:
            return any(entries)
        return False
