"""Write-back for a collection that follows a git remote: its changes go into the git outbox."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence

from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.documents import Delete, WriteResult, strip_conflict_suffix
from storage.errors import Conflict, Failure, Unavailable
from storage.files import NO_SIGNATURE, content_digest
from storage.folders import attachments, state
from storage.folders.path_checks import PathChecker, TargetFile, affected_keys, removed_keys
from storage.folders.state import FileState, Folder
from storage.git import outbox, remotes
from storage.git.outbox import FileChange
from storage.write import commit
from storage.write.attachments import PreparedFolderMove, Rename
from storage.write.prepare import PreparedWrite


class _KeyChecker(PathChecker):
    """Checks keys against the checkout. Its texts may differ, since the push merges them."""

    def _read_unchanged(self, key: str, nearest: str, *, exists: bool) -> TargetFile:
        if problem := self._file_states.get(key, FileState()).problem:
            raise Conflict(f"it is skipped until it is repaired in the repository, since {problem}")
        return TargetFile(nearest)

    def check_new_attachment(self, key: str) -> None:
        self._check_path(key)


class GitWriteBack:
    """The file changes that one transaction owes to one remote."""

    def __init__(self, folder: Folder) -> None:
        self.writes: dict[int, PreparedWrite] = {}
        """The writes that may change a file, by their index in the commit."""
        self.folder_moves: list[PreparedFolderMove] = []
        self._folder = folder
        self._texts: dict[str, bytes] = {}
        """The text of each affected document that has a file, as of the last recorded write."""

    async def check(self, database: Reader) -> dict[int, Failure]:
        """Return the writes that cannot be made, and raise if a folder move cannot."""
        folder, writes = self._folder, {index: item.write for index, item in self.writes.items()}
        if not await asyncio.to_thread(folder.is_present):
            absent = Unavailable(
                f"the repository of {folder.collection!r} has yet to be fetched, and nothing was "
                "changed"
            )
            if self.folder_moves:
                raise absent
            return dict.fromkeys(writes, absent)
        keys = {key for write in writes.values() for key in affected_keys(write)}
        file_states = await state.load(database, folder.collection, keys)
        renames = self._renames()
        await attachments.check_renames(database, folder.collection, renames)
        self._texts = await self._load_texts(
            database, (key for key, file_state in file_states.items() if file_state.digest)
        )

        def check_keys() -> dict[int, Failure]:
            checker = _KeyChecker(folder.tree, file_states, removed_keys(writes.values(), renames))
            failures = checker.check_writes(writes)
            for old_key, new_key, _ in () if failures else renames:
                checker.freed.add(old_key)
                checker.check_new_attachment(new_key)
            return failures

        return await asyncio.to_thread(check_keys)

    async def save(
        self, transaction: Transaction, results: Sequence[WriteResult | Failure], now: int
    ) -> bool:
        """Add the changes that were applied to the outbox, and return whether a sync is due."""
        collection = self._folder.collection
        changes = [
            (change, prepared.author.name)
            for index, prepared in self.writes.items()
            if isinstance(result := results[index], WriteResult)
            and (change := self._record(prepared, result))
        ]
        # With no signature, a file is read again once it has been pushed.
        file_states: Mapping[str, FileState | None] = {
            key: FileState(NO_SIGNATURE, content_digest(self._texts[key]))
            if key in self._texts
            else None
            for change, _ in changes
            for key in filter(None, (change.old_key, change.key))
        }
        if renames := self._renames():
            head, author = await commit.read_head(transaction), self.folder_moves[0].author.name
            changes += [(FileChange(head, old, new), author) for old, new, _ in renames]
            await attachments.save_renames(transaction, collection, [r[:2] for r in renames])
        if changes:
            await outbox.add(transaction, collection, changes, now)
            await state.save(transaction, collection, file_states)
        # A conflict copy may have no file, and the status must still show that it is gone.
        keys = (prepared.write.ref.key for prepared in self.writes.values())
        if is_due := bool(changes) or any(strip_conflict_suffix(key) != key for key in keys):
            await remotes.request_sync(transaction, collection)
        return is_due

    def _record(self, prepared: PreparedWrite, result: WriteResult) -> FileChange | None:
        if result.kind is None:
            return None
        old_key, key, text = prepared.write.ref.key, result.document.key, result.document.body
        base = self._texts.pop(old_key, None)
        if isinstance(prepared.write, Delete):
            return None if base is None else FileChange(result.position, old_key, None, base)
        assert text is not None
        self._texts[key] = text
        if (old_key, base) == (key, text):
            return None
        return FileChange(result.position, None if base is None else old_key, key, base, text)

    def _renames(self) -> list[Rename]:
        return [rename for prepared in self.folder_moves for rename in prepared.move.renames]

    async def _load_texts(self, database: Reader, keys: Iterable[str]) -> dict[str, bytes]:
        texts: dict[str, bytes] = {}
        for chunk in in_chunks(list(keys)):
            rows = await database.fetch(
                f"""SELECT d.key, d.lang, b.text FROM documents d
                JOIN revisions r ON r.revision = d.revision JOIN bodies b ON b.body = r.body
                WHERE d.collection = ? AND d.deleted_at IS NULL
                AND d.key IN ({placeholders(chunk)})""",
                (self._folder.collection, *chunk),
            )
            texts |= {key: text for key, lang, text in rows if lang == self._folder.lang_of(key)}
        return texts
