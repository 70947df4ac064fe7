"""Bind collections to folders, and run a watcher for each binding."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence, Set
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from storage.analysis.translations import fold_lang
from storage.concurrency import wait_at_most
from storage.db.engine import Engine, Transaction
from storage.documents import Delete, DocumentRef, check_name
from storage.errors import Invalid, TooLarge
from storage.files import NO_SIGNATURE
from storage.folders import provenance, state
from storage.folders.importer import Importer
from storage.folders.languages import set_markers
from storage.folders.outbox import Outbox
from storage.folders.scan import is_document, parents_of
from storage.folders.state import WATCHER, Bindings, Folder
from storage.folders.watcher import Watcher
from storage.folders.write_back import WriteBackHook
from storage.options import StoreOptions
from storage.read.records import key_variants, load_markers
from storage.supervisor import supervise, supervised
from storage.write import attachments
from storage.write.move import FolderFiles
from storage.write.writer import Writer

MAX_FOLDERS = 20
"""Each watched folder takes up to two of the 40 threads in which `watchfiles` waits."""
_RULES_TIMEOUT_SECONDS = 5
_KEYS_PER_PAGE = 1000


class FolderManager:
    """The watched folders of one database. Creating it installs the write-back hook."""

    def __init__(
        self, path: Path, database: Engine, writer: Writer, identity: str, options: StoreOptions
    ) -> None:
        self._database = database
        self._writer = writer
        self._bindings = Bindings(path, writer.transaction_hooks, options)
        self._options = options
        self._write_back_hook = WriteBackHook(
            database, writer, self._bindings, Outbox(database, identity), options
        )
        writer.hook = self._write_back_hook
        self.importer = Importer(database, writer, self._bindings, options)

    async def load(self) -> None:
        """Load the stored bindings."""
        await self._bindings.load(self._database)

    def __iter__(self) -> Iterator[Folder]:
        return iter(self._bindings)

    def __contains__(self, collection: str) -> bool:
        return self._bindings.get(collection) is not None

    def get(self, collection: str) -> Folder | None:
        return self._bindings.get(collection)

    def get_notice(self, collections: Sequence[str] | None) -> str | None:
        """Return a warning if those collections, or any if None, may lag behind their files."""
        for folder in self._bindings:
            if (collections is None or folder.collection in collections) and folder.notice:
                return folder.notice
        return None

    def get_skip_reason(self, ref: DocumentRef) -> str | None:
        """Return why the watcher skips the document's file, or None if it does not."""
        folder = self._bindings.get(ref.collection)
        if not folder or not folder.skipped:
            return None
        reasons = map(folder.skipped.get, (ref.key, *parents_of(ref.key)))
        return next(filter(None, reasons), None)

    def linked_files(self, collection: str) -> Set[str]:
        folder = self._bindings.get(collection)
        return folder.linked_files if folder else frozenset()

    async def list_files(self, collection: str, prefix: str) -> FolderFiles:
        """List what is on disk under a key prefix that is empty or ends in a slash."""
        if not (folder := self._bindings.get(collection)):
            return FolderFiles()
        spellings = tuple(key_variants(prefix))
        tops = {spelling.removesuffix("/") for spelling in spellings}

        def list_files() -> FolderFiles:
            listing = folder.tree.list(tops if prefix else None)
            directories = {path for path in listing.folders if f"{path}/".startswith(spellings)}
            # Only a folder that the scan reached is known to be inside the root.
            files = map(folder.tree.list_all_files, tops & directories - {""})
            attachments = {key for key in listing.attachments if key.startswith(spellings)}
            return FolderFiles(attachments, set[str]().union(*files), directories)

        return await asyncio.to_thread(list_files)

    async def bind(self, paths: Mapping[str, Path | None], lang: str | None) -> None:
        """Bind each collection to its folder, or unbind it if the path is None.

        Without `lang`, a collection that is already bound keeps its language.
        """
        wanted = {
            name: await self._resolve_folder(name, path, lang) for name, path in paths.items()
        }

        async def save(transaction: Transaction) -> None:
            kept = [folder for folder in self if folder.collection not in wanted]
            if len([*kept, *filter(None, wanted.values())]) > MAX_FOLDERS:
                raise TooLarge(
                    f"a database watches {MAX_FOLDERS} folders at most: stop one with --watch NAME="
                )
            for name, new in wanted.items():
                old = self._bindings.get(name)
                if _settings_of(old) == _settings_of(new):
                    continue
                if old and new and old.lang != new.lang:
                    await self._delete_synced_documents(transaction, old)
                if old and not (new and new.lang == old.lang):
                    await self._bindings.drop(transaction, name)
                if new:
                    await self._adopt_markers(transaction, new)
                    await self._bindings.save(transaction, new)
                    await self._adopt_imported(transaction, new)
                if old and not (new and new.tree.root == old.tree.root):
                    await state.keep_hidden(transaction, name)

        # Checked first, so that a restart with the same bindings does not queue behind a scan.
        if any(
            _settings_of(self._bindings.get(name)) != _settings_of(wanted[name]) for name in wanted
        ):
            await self._writer.run(save)

    async def wait_until_scanned(self) -> None:
        """Wait for the first scan of every folder. Call it only inside `watching`."""
        for folder in self:
            await folder.scanned.wait()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Run the watchers. Leaving the block waits at most for the current batch.

        Entering waits briefly for the ignore rules to be applied, so that a file that became
        ignored while mddbd was stopped is not served at the start.
        """

        async def wait_for_rules() -> None:
            for folder in self:
                await folder.rules_applied.wait()

        async with supervised("folder bindings", self._run_watchers):
            await wait_at_most(_RULES_TIMEOUT_SECONDS, wait_for_rules())
            yield

    async def _run_watchers(self) -> None:
        async def watch(folder: Folder) -> None:
            await Watcher(
                folder, self._database, self._writer, self._write_back_hook, self._options
            ).run()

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

    async def _resolve_folder(
        self, name: str, path: Path | None, lang: str | None
    ) -> Folder | None:
        check_name("collection", name)
        if path is None:
            return None
        if self._database.cluster:
            raise Invalid(
                "a folder is on one machine, so replicas on PostgreSQL cannot watch it: run "
                "`mddbd import` whenever it changes"
            )
        old = self._bindings.get(name)
        is_lang_given = bool((lang or "").strip() or (old and old.is_lang_given))
        lang = (lang or "").strip() or (old.lang if old else self._options.default_language)
        check_name("lang", lang)
        if old and fold_lang(old.lang) == fold_lang(lang):
            lang = old.lang
        else:
            lang = await self._choose_lang_tag(name, lang)
        tree = self._bindings.tree_at(Path(await asyncio.to_thread(os.path.realpath, path)))
        # A folder that is already bound may be missing only because it is unmounted.
        if not (old and old.tree.root == tree.root) and not await asyncio.to_thread(tree.identity):
            raise Invalid(f"cannot watch {str(path)!a} as {name!r}: there is no such folder")
        return Folder(name, lang, tree, is_lang_given)

    async def _choose_lang_tag(self, collection: str, lang: str) -> str:
        """Return the equivalent language tag that the collection uses most, else the default's."""
        rows = await self._database.fetch(
            """SELECT lang FROM documents WHERE collection = ? AND deleted_at IS NULL
            GROUP BY lang ORDER BY count(*) DESC, lang""",
            (collection,),
        )
        spellings = (*(stored for (stored,) in rows), self._options.default_language, lang)
        return next(spelling for spelling in spellings if fold_lang(spelling) == fold_lang(lang))

    async def _adopt_markers(self, transaction: Transaction, folder: Folder) -> None:
        """Give a folder its collection's language markers, or undo them if it has one language."""
        if folder.is_lang_given:
            default = self._options.default_language
            await set_markers(transaction, self._writer, folder.collection, frozenset(), default)
        else:
            folder.markers = await load_markers(transaction, folder.collection)

    async def _adopt_imported(self, transaction: Transaction, folder: Folder) -> None:
        """Record a file state for each unedited import from this folder, so that it is synced."""
        collection, source = folder.collection, provenance.source_name(folder.tree.root)
        await attachments.delete_imported(transaction, collection, source)  # They are on disk.
        keys = [""]
        while keys := await provenance.list_imported_keys(
            transaction, collection, [source], keys[-1], _KEYS_PER_PAGE
        ):
            known = await state.load(transaction, collection, keys)
            unknown = (key for key in keys if is_document(key) and key not in known)
            documents = await provenance.load_provenance(
                transaction, collection, unknown, self._options.clock()
            )
            file_states = {
                ref.key: state.FileState(NO_SIGNATURE, document.digest)
                for ref, document in documents.items()
                if ref.lang == folder.lang_of(ref.key)
                and document.is_live
                and not document.is_edited
                and [origin.source for origin in document.suppliers] == [source]
            }
            await state.save(transaction, collection, file_states)

    async def _delete_synced_documents(self, transaction: Transaction, folder: Folder) -> None:
        file_states = await state.load(transaction, folder.collection, None)
        refs = [
            DocumentRef(folder.collection, key, folder.lang_of(key))
            for key, file_state in file_states.items()
            if file_state.digest
        ]
        await self._writer.apply(transaction, list(map(Delete, refs)), WATCHER, exact_refs=True)


def _settings_of(folder: Folder | None) -> tuple[Path, str, bool] | None:
    return (folder.tree.root, folder.lang, folder.is_lang_given) if folder else None
