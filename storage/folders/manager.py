"""Binding folders, and running a watcher for each."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence, Set
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from storage.db.engine import Engine, Transaction
from storage.documents import Delete, DocumentRef, check_name
from storage.errors import Invalid, TooLarge
from storage.files import NO_STAMP
from storage.folders import importer, state
from storage.folders.importer import Importer
from storage.folders.outbox import Outbox
from storage.folders.scan import is_markdown, parents_of
from storage.folders.state import WATCHER, Bindings, Folder
from storage.folders.watcher import Watcher
from storage.folders.write_back import WriteBackHook
from storage.options import StoreOptions
from storage.read.records import fold_lang
from storage.supervisor import supervise, supervised
from storage.write.prepare import PreparedWrite
from storage.write.writer import Writer

MAX_FOLDERS = 20
"""Each takes up to two of the 40 threads that `watchfiles` has to wait in."""
_RULES_TIMEOUT_SECONDS = 5
_KEYS_PER_PAGE = 1000


class FolderManager:
    def __init__(
        self, path: Path, database: Engine, writer: Writer, identity: str, options: StoreOptions
    ) -> None:
        self._database = database
        self._writer = writer
        self._bindings = Bindings(path, writer.transaction_hooks, options)
        self._options = options
        self._gate = WriteBackHook(
            database, writer, self._bindings, Outbox(database, identity), options
        )
        writer.hook = self._gate
        self.importer = Importer(database, writer, self._bindings, options)

    async def load(self) -> None:
        """Read which collections follow a folder."""
        await self._bindings.load(self._database)

    def __iter__(self) -> Iterator[Folder]:
        return iter(self._bindings)

    def __contains__(self, collection: str) -> bool:
        return self._bindings.get(collection) is not None

    def notice(self, collections: Sequence[str] | None) -> str | None:
        """Why an answer about those collections, or about all, may be behind the files."""
        folders = (each for each in self if collections is None or each.collection in collections)
        return next(filter(None, (folder.notice for folder in folders)), None)

    def why_skipped(self, address: DocumentRef) -> str | None:
        folder = self._bindings.get(address.collection)
        if not folder or not folder.skipped:
            return None
        reasons = map(folder.skipped.get, (address.key, *parents_of(address.key)))
        return next(filter(None, reasons), None)

    def linked_files(self, collection: str) -> Set[str]:
        folder = self._bindings.get(collection)
        return folder.linked_files if folder else frozenset()

    async def dry_run(self, draft: PreparedWrite) -> None:
        """Raises the `Failure` with which a folder would refuse the write."""
        if (collection := draft.write.address.collection) in self:
            await self._gate.before_write([collection], draft.author)
            await self._writer.run(partial(self._gate.dry_run, draft))

    async def bind(self, paths: Mapping[str, Path | None], lang: str | None) -> None:
        """None unbinds a collection. Without `lang`, a bound one keeps its language."""
        wanted = {name: await self._folder_for(name, path, lang) for name, path in paths.items()}

        async def save(transaction: Transaction) -> None:
            kept = [folder for folder in self if folder.collection not in wanted]
            if len([*kept, *filter(None, wanted.values())]) > MAX_FOLDERS:
                raise TooLarge(
                    f"a database watches {MAX_FOLDERS} folders at most: stop one with --watch NAME="
                )
            for name, new in wanted.items():
                old = self._bindings.get(name)
                if _terms_of(old) == _terms_of(new):
                    continue
                if old and new and old.lang != new.lang:
                    await self._remove_own_documents(transaction, old)
                if old and not (new and new.lang == old.lang):
                    await self._bindings.drop(transaction, name)
                if new:
                    await self._bindings.save(transaction, new)
                    await self._adopt_imported(transaction, new)
                if old and not (new and new.tree.root == old.tree.root):
                    await state.keep_hidden(transaction, name)

        # Asked first, so that starting as before need not wait its turn behind a scan.
        if any(_terms_of(self._bindings.get(name)) != _terms_of(wanted[name]) for name in wanted):
            await self._writer.run(save)

    async def until_scanned(self) -> None:
        """Only while `watching`."""
        for folder in self:
            await folder.scanned.wait()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Run the watchers. Leaving waits for the batch in hand at most.

        Entering waits briefly for the ignore rules to be applied, so that a file that became
        ignored while mddbd was stopped is not served at the start.
        """
        async with supervised("folder bindings", self._run_watchers):
            with suppress(TimeoutError):
                async with asyncio.timeout(_RULES_TIMEOUT_SECONDS):
                    for folder in self:
                        await folder.rules_applied.wait()
            yield

    async def _run_watchers(self) -> None:
        async def watch(folder: Folder) -> None:
            await Watcher(folder, self._database, self._writer, self._gate, self._options).run()

        running: dict[Folder, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._bindings.changed.clear()
                for folder in running.keys() - set(self):
                    running.pop(folder).cancel()
                for folder in set(self) - running.keys():
                    work = supervise("folder watcher", partial(watch, folder))
                    running[folder] = group.create_task(work)
                await self._bindings.changed.wait()

    async def _folder_for(self, name: str, path: Path | None, lang: str | None) -> Folder | None:
        check_name("collection", name)
        if path is None:
            return None
        if self._database.cluster:
            raise Invalid(
                "a folder is on one machine, so replicas on PostgreSQL cannot watch it: run "
                "`mddbd import` whenever it changes"
            )
        old = self._bindings.get(name)
        lang = (lang or "").strip() or (old.lang if old else self._options.default_language)
        check_name("lang", lang)
        if old and fold_lang(old.lang) == fold_lang(lang):
            lang = old.lang
        else:
            lang = await self._stored_spelling(name, lang)
        tree = self._bindings.tree_at(Path(await asyncio.to_thread(os.path.realpath, path)))
        # One that is bound already may only be unmounted.
        if not (old and old.tree.root == tree.root) and not await asyncio.to_thread(tree.identity):
            raise Invalid(f"cannot watch {str(path)!a} as {name!r}: there is no such folder")
        return Folder(name, lang, tree)

    async def _stored_spelling(self, collection: str, lang: str) -> str:
        """Return the equivalent language tag that the collection uses most, else the default's."""
        rows = await self._database.fetch(
            """SELECT lang FROM documents WHERE collection = ? AND deleted_at IS NULL
            GROUP BY lang ORDER BY count(*) DESC, lang""",
            (collection,),
        )
        spellings = (*(stored for (stored,) in rows), self._options.default_language, lang)
        return next(spelling for spelling in spellings if fold_lang(spelling) == fold_lang(lang))

    async def _adopt_imported(self, transaction: Transaction, folder: Folder) -> None:
        """Enter the unedited imports from this folder in the ledger, so that they follow files."""
        collection, source = folder.collection, importer.source_of(folder.tree.root)
        keys = [""]
        while keys := await importer.keys_from(
            transaction, collection, [source], keys[-1], _KEYS_PER_PAGE
        ):
            known = await state.load(transaction, collection, keys)
            unknown = (key for key in keys if is_markdown(key) and key not in known)
            found = await importer.load(transaction, collection, unknown, self._options.clock())
            entries = {
                address.key: state.FileState(NO_STAMP, document.digest)
                for address, document in found.items()
                if address.lang == folder.lang
                and document.is_live
                and not document.is_edited
                and [origin.source for origin in document.suppliers] == [source]
            }
            await state.save(transaction, collection, entries)

    async def _remove_own_documents(self, transaction: Transaction, folder: Folder) -> None:
        entries = await state.load(transaction, folder.collection, None)
        own = [DocumentRef(folder.collection, k, folder.lang) for k in entries if entries[k].digest]
        await self._writer.apply(transaction, list(map(Delete, own)), WATCHER, exact_addresses=True)


def _terms_of(folder: Folder | None) -> tuple[Path, str] | None:
    return (folder.tree.root, folder.lang) if folder else None
