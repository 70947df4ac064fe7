"""Binding folders, and running a watcher for each."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from storage.documents import Address, Author, check_name
from storage.engines.engine import Engine, Transaction
from storage.errors import Invalid, TooLarge
from storage.folders import ledger
from storage.folders.bindings import WATCHER, Folder
from storage.folders.tree import parents_of
from storage.options import StoreOptions
from storage.watching.watcher import Absorb, Watcher
from storage.writer import Writer
from storage.writes import Delete
from storage.writing.drafts import Draft

MAX_FOLDERS = 20
"""Each takes up to two of the 40 threads that `watchfiles` has to wait in."""
_PATIENCE_SECONDS = 10


class Folders:
    def __init__(self, database: Engine, writer: Writer, options: StoreOptions) -> None:
        self._database = database
        self._writer = writer
        self._bindings = writer.bindings
        self._options = options

    def __iter__(self) -> Iterator[Folder]:
        return iter(self._bindings)

    def __contains__(self, collection: str) -> bool:
        return self._bindings.get(collection) is not None

    def notice(self, collections: Sequence[str] | None) -> str | None:
        """Why an answer about those collections, or about all, may be behind the files."""
        folders = (each for each in self if collections is None or each.collection in collections)
        return next(filter(None, (folder.notice for folder in folders)), None)

    def why_skipped(self, address: Address) -> str | None:
        folder = self._bindings.get(address.collection)
        if not folder or not folder.skipped:
            return None
        reasons = map(folder.skipped.get, (address.key, *parents_of(address.key)))
        return next(filter(None, reasons), None)

    def linked_files(self, collection: str) -> Set[str]:
        folder = self._bindings.get(collection)
        return folder.linked_files if folder else frozenset()

    async def before_writing(self, collections: Iterable[str], author: Author) -> None:
        """Gives a first scan a while to end, since every change of owner brings one."""
        if author.writes_files and not all(folder.scanned.is_set() for folder in self):
            for folder in filter(None, map(self._bindings.get, set(collections))):
                left = folder.known_since + _PATIENCE_SECONDS - time.monotonic()
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await folder.scanned.wait()

    async def rehearse(self, draft: Draft) -> None:
        """Raises the `Failure` with which a folder would refuse the write."""
        if (collection := draft.write.address.collection) in self:
            await self.before_writing([collection], draft.author)
            await self._writer.run(partial(self._writer.gate.rehearse, draft))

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

        # Asked first, so that starting as before need not wait its turn behind a scan.
        if any(_terms_of(self._bindings.get(name)) != _terms_of(wanted[name]) for name in wanted):
            await self._writer.run(save)

    async def until_scanned(self) -> None:
        """Only while `watching`."""
        for folder in self:
            await folder.scanned.wait()

    @asynccontextmanager
    async def watching(self, absorb: Absorb) -> AsyncIterator[None]:
        """Leaving waits for the batch in hand at most. The next start goes on from there."""
        supervisor = asyncio.create_task(self._supervise(absorb))
        try:
            yield
        finally:
            supervisor.cancel()
            await asyncio.wait([supervisor])

    async def _supervise(self, absorb: Absorb) -> None:
        running: dict[Folder, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._bindings.changed.clear()
                for folder in running.keys() - set(self):
                    running.pop(folder).cancel()
                for folder in set(self) - running.keys():
                    watcher = Watcher(folder, self._database, self._writer, absorb, self._options)
                    running[folder] = group.create_task(watcher.run())
                await self._bindings.changed.wait()

    async def _folder_for(self, name: str, path: Path | None, lang: str | None) -> Folder | None:
        check_name("collection", name)
        if path is None:
            return None
        if self._database.peers:
            raise Invalid(
                "a folder is on one machine, so replicas on PostgreSQL cannot watch it: run "
                "`mddbd import` whenever it changes"
            )
        old = self._bindings.get(name)
        lang = lang or (old.lang if old else self._options.default_language)
        check_name("lang", lang)
        tree = self._bindings.tree_at(Path(await asyncio.to_thread(os.path.realpath, path)))
        # One that is bound already may only be unmounted.
        if not (old and old.tree.root == tree.root) and not await asyncio.to_thread(tree.identity):
            raise Invalid(f"cannot watch {str(path)!a} as {name!r}: there is no such folder")
        return Folder(name, lang, tree)

    async def _remove_own_documents(self, transaction: Transaction, folder: Folder) -> None:
        entries = await ledger.load(transaction, folder.collection, None)
        own = [Address(folder.collection, k, folder.lang) for k in entries if entries[k].is_own]
        await self._writer.apply(transaction, list(map(Delete, own)), WATCHER)


def _terms_of(folder: Folder | None) -> tuple[Path, str] | None:
    return (folder.tree.root, folder.lang) if folder else None
