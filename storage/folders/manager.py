"""Bind collections to folders, or git remotes, and run a watcher or a follower for each."""

import asyncio
import os
import shutil
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from storage.analysis.translations import fold_lang
from storage.concurrency import wait_any, wait_at_most
from storage.db.engine import Engine, Reader, Transaction
from storage.documents import Delete, DocumentRef, check_name
from storage.errors import Conflict, Invalid, TooLarge
from storage.files import NO_SIGNATURE
from storage.folders import attachments as folder_attachments
from storage.folders import navigation, provenance, state
from storage.folders.git_follower import GitFollower, RunAsLeader
from storage.folders.importer import Importer
from storage.folders.languages import set_markers
from storage.folders.navigation import MovedKey
from storage.folders.outbox import Outbox
from storage.folders.scan import is_document, parents_of
from storage.folders.state import WATCHER, Bindings, Folder, GitBinding
from storage.folders.watcher import Watcher
from storage.folders.write_back_hook import WriteBackHook
from storage.git import outbox, remotes
from storage.git.remotes import Credential, Remote, StoredRemote
from storage.options import StoreOptions
from storage.read.records import key_variants, load_markers
from storage.supervisor import supervise, supervised
from storage.write import attachments
from storage.write.invalidation import CacheName
from storage.write.move import FolderFiles
from storage.write.writer import Writer

MAX_FOLDERS = 20
"""Each watched folder takes up to two of the 40 threads in which `watchfiles` waits."""
_RULES_TIMEOUT_SECONDS = 5
_FETCH_WAIT_SECONDS = 10
_REFETCH_WAIT_SECONDS = 2
_PUSH_WAIT_SECONDS = 30
_KEYS_PER_PAGE = 1000


class FolderManager:
    """The watched folders of one database. Creating it installs the write-back hook."""

    def __init__(
        self, path: Path, database: Engine, writer: Writer, identity: str, options: StoreOptions
    ) -> None:
        self._database = database
        self._writer = writer
        self._bindings = Bindings(path, writer, options)
        self.credentials: dict[str, Credential] = {}
        """The credentials that were given in the URLs of git remotes, by URL without them."""
        self._options = options
        self._write_back_hook = WriteBackHook(
            database, writer, self._bindings, Outbox(database, identity), options
        )
        writer.hook = self._write_back_hook
        self.staging = self._write_back_hook.staging
        self.wait_for_change_sets = self._write_back_hook.wait_for_change_sets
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

        on_disk = await asyncio.to_thread(list_files)
        if not folder.git:
            return on_disk
        recorded = await folder_attachments.list_under(self._database, collection, prefix)
        return on_disk._replace(attachments=recorded)  # The checkout lags behind unpushed moves.

    async def check_navigation(self, collection: str, moves: Sequence[MovedKey]) -> list[str]:
        """Return a warning for each navigation file of a site that still names a moved page."""
        if not (folder := self._bindings.get(collection)):
            return []
        return await asyncio.to_thread(navigation.list_warnings, folder.tree, moves)

    async def find_attachment_file(self, folder: Folder, key: str) -> str:
        """Return the path of an attachment's file, which is its key unless a move is unpushed."""
        if not folder.git:
            return key
        return await outbox.find_old_key(self._database, folder.collection, key)

    async def bind(self, paths: Mapping[str, Path | Remote | None], lang: str | None) -> None:
        """Bind each collection to its folder or git remote, or unbind it if that is None.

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
            _check_push_branches([*kept, *filter(None, wanted.values())])
            for name, new in wanted.items():
                old = self._bindings.get(name)
                if _settings_of(old) == _settings_of(new):
                    continue
                # Unpushed changes may go to another URL or branch, but only to the same files.
                if not (old and new and (new.tree.root, new.lang) == (old.tree.root, old.lang)):
                    await _check_pushed(transaction, name)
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
            # An unreachable remote must not hold up a command that has documents to read.
            is_limited = folder.git and folder.git.status.commit is not None
            await wait_any(
                folder.scanned.wait(), seconds=_FETCH_WAIT_SECONDS if is_limited else None
            )

    async def wait_until_fetched(self, collection: str | None) -> None:
        """Just after start-up, wait briefly for the first sync of a repository, or of all if None.

        An agent searches as soon as it has started its server, and would otherwise find nothing.
        """
        for folder in self:
            if folder.git and collection in (None, folder.collection):
                is_new = folder.git.status.commit is None
                deadline = folder.bound_at + (
                    _FETCH_WAIT_SECONDS if is_new else _REFETCH_WAIT_SECONDS
                )
                if (remaining := deadline - time.monotonic()) > 0:
                    await wait_at_most(remaining, folder.scanned.wait())

    async def request_fetch(self) -> int:
        """Have every git remote fetched soon, and return how many there are."""
        collections = [folder.collection for folder in self if folder.git]

        async def request(transaction: Transaction) -> None:
            for collection in collections:
                await remotes.request_sync(transaction, collection)
            await self._writer.caches.invalidate(transaction, CacheName.GIT_REMOTES)

        if collections:
            await self._writer.run(request)
        return len(collections)

    async def count_unpushed(self, collection: str) -> int:
        """Count the file changes that wait to be pushed."""
        return await outbox.count(self._database, collection)

    async def wait_until_pushed(self) -> list[str]:
        """Wait briefly for the outboxes to empty. Return the collections whose outbox has not."""

        async def wait(collection: str, git: GitBinding) -> None:
            while not (git.status.fetch_error or git.status.push_error):
                version = self._writer.caches.version(CacheName.GIT_REMOTES)
                if not await self.count_unpushed(collection):
                    return
                await self._writer.caches.wait_past(CacheName.GIT_REMOTES, version)

        following = {folder.collection: folder.git for folder in self if folder.git}
        for collection, git in following.items():
            await wait_at_most(_PUSH_WAIT_SECONDS, wait(collection, git))
        return [name for name in following if await self.count_unpushed(name)]

    @asynccontextmanager
    async def watching(self, run_as_leader: RunAsLeader | None = None) -> AsyncIterator[None]:
        """Run the watchers. Leaving the block waits at most for the current batch.

        Entering waits briefly for the ignore rules to be applied, so that a file that became
        ignored while mddbd was stopped is not served at the start. Replicas pass
        `run_as_leader`, so that only one of them follows each git remote.
        """

        async def wait_for_rules() -> None:
            for folder in self:
                await folder.rules_applied.wait()

        async with supervised("folder bindings", partial(self._run_watchers, run_as_leader)):
            await wait_at_most(_RULES_TIMEOUT_SECONDS, wait_for_rules())
            yield

    async def _run_watchers(self, run_as_leader: RunAsLeader | None) -> None:
        async def follow(folder: Folder, url: str) -> None:
            credential = partial(self.credentials.get, url)
            follower = GitFollower(folder, self._database, self._writer, self._options, credential)
            await follower.run(run_as_leader)

        async def watch(folder: Folder) -> None:
            await Watcher(
                folder, self._database, self._writer, self._write_back_hook, self._options
            ).run()

        running: dict[Folder, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._bindings.changed.clear()
                for folder in running.keys() - set(self):
                    (task := running.pop(folder)).cancel()
                    if folder.git:  # Its successor may use the same clone.
                        await asyncio.wait([task])
                await asyncio.to_thread(self._remove_unused_clones)
                for folder in set(self) - running.keys():
                    if folder.git:
                        url = folder.git.remote.url
                        work = supervise("git follower", partial(follow, folder, url))
                    else:
                        work = supervise("folder watcher", partial(watch, folder))
                    running[folder] = group.create_task(work)
                await self._bindings.changed.wait()

    def _remove_unused_clones(self) -> None:
        used = {folder.git.top for folder in self if folder.git}
        for top in set(self._bindings.clones.glob("*")) - used:
            shutil.rmtree(top, ignore_errors=True)

    async def _resolve_folder(
        self, name: str, path: Path | Remote | None, lang: str | None
    ) -> Folder | None:
        check_name("collection", name)
        if path is None:
            return None
        if self._database.cluster and isinstance(path, Path):
            raise Invalid(
                "a folder is on one machine, so replicas on PostgreSQL cannot watch it: run "
                "`mddbd import` whenever it changes, or follow a repository with --git"
            )
        old = self._bindings.get(name)
        is_lang_given = bool((lang or "").strip() or (old and old.is_lang_given))
        lang = (lang or "").strip() or (old.lang if old else self._options.default_language)
        check_name("lang", lang)
        if old and fold_lang(old.lang) == fold_lang(lang):
            lang = old.lang
        else:
            lang = await self._choose_lang_tag(name, lang)
        if isinstance(path, Remote):
            return self._bindings.folder_for(StoredRemote(name, path, lang, is_lang_given))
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


def _settings_of(folder: Folder | None) -> object:
    return folder and folder.settings


async def _check_pushed(database: Reader, collection: str) -> None:
    if unpushed := await outbox.count(database, collection):
        raise Conflict(
            f"{collection!r} has {unpushed:,} changes that are yet to be pushed: keep following "
            "its repository until they are, or delete the collection"
        )


def _check_push_branches(folders: Iterable[Folder]) -> None:
    """Refuse to push two refs of one repository to one branch, which would merge them."""
    refs: dict[tuple[str, str], str] = {}
    for url, ref, _, branch in (folder.git.remote for folder in folders if folder.git):
        if branch and refs.setdefault((url, branch), ref) != ref:
            raise Invalid(
                f"two versions of one repository cannot both be pushed to {branch!r}: put "
                "{name} in --git-push-branch, which stands for the collection's name"
            )
