"""The way into storage.

async with Store.open(Path("mddb.db")) as store:
    await store.write_one(Put(Address("notes", "hello.md"), b"# Hello"), Author("me", "python"))
    document = await store.documents.get(Address("notes", "hello.md"))
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from storage.auth.accounts import Accounts
from storage.backup.backups import Backups
from storage.changelog import ChangeLog
from storage.collections import retention
from storage.collections.config import CollectionConfigs
from storage.collections.dictionaries import Dictionaries
from storage.concurrency import Locks
from storage.db.connect import open_engine
from storage.db.engine import MAINTENANCE_LEADER_LOCK, Engine, Reader, Transaction
from storage.db.file_locks import owning
from storage.documents import (
    Author,
    DocumentRef,
    Write,
    WriteResult,
    all_made,
    check_name,
    positions_of,
)
from storage.errors import Failure
from storage.folders.manager import FolderManager
from storage.integrity import LOST_COUNTER, Checker
from storage.jobs import Jobs
from storage.mcp_sessions import McpSessions
from storage.options import StoreOptions
from storage.read.aggregates import Aggregates
from storage.read.documents import DocumentReader
from storage.read.history import Histories
from storage.supervisor import supervised
from storage.tasks import TaskCommandQueue, Tasks
from storage.webhooks import Webhooks
from storage.write import idempotency
from storage.write.writer import Writer

__all__ = ["Store", "StoreOptions"]


class Store:
    """Documents, their revisions, and the log of their changes."""

    def __init__(self, path: Path, engine: Engine, log: ChangeLog, options: StoreOptions) -> None:
        self.options = options
        self.log = log
        self.reader: Reader = engine
        """Sees what is committed."""
        self.documents = DocumentReader(engine, options)
        self.aggregates = Aggregates(engine, self.documents)
        self.histories = Histories(engine, options)
        self.editing = Locks[DocumentRef]()
        """Held from reading a document to writing it back, so that editors take turns."""
        self._engine = engine
        self.writer = Writer(engine, log, options)
        self.caches = self.writer.caches
        self.cluster = engine.cluster
        self.folders = FolderManager(path, engine, self.writer, log.identity, options)
        self.dictionaries = Dictionaries(self.writer)
        self.collection_configs = CollectionConfigs(engine, self.writer)
        self.tasks = Tasks(path, engine, self.writer, options)
        self.task_commands = TaskCommandQueue(engine, self.writer)
        self.jobs = Jobs(engine, self.tasks, self.writer, options)
        self.mcp_sessions = McpSessions(engine, self.writer, options)
        self.webhooks = Webhooks(engine, self.writer)
        self.accounts = Accounts(engine, self.writer, options)
        self.backups = Backups(path, engine, self.writer, options)
        self.checker = Checker(engine, self.writer)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, path: Path, options: StoreOptions | None = None, *, url: str | None = None
    ) -> AsyncIterator[Self]:
        """Own the database at `path`, creating it if need be. Raises `AlreadyOwned`.

        With the `url` of PostgreSQL, be a replica of that, and keep only derived files by `path`.
        """
        with owning(path):
            async with open_engine(url or path) as engine:
                if len(rows := await engine.fetch("SELECT identity, head FROM store")) != 1:
                    raise engine.damaged(LOST_COUNTER)
                [(identity, head)] = rows
                log = ChangeLog(engine, identity, head)
                store = cls(path, engine, log, options or StoreOptions())
                await store.caches.load()
                await store.folders.load()
                await store.backups.clear_scratch()
                try:
                    async with (
                        supervised("cache invalidation", store.caches.keep_up),
                        supervised(
                            "expiry",
                            lambda: store.run_as_leader(
                                MAINTENANCE_LEADER_LOCK, store._keep_sweeping
                            ),
                        ),
                    ):
                        yield store
                finally:
                    await store.writer.close()
                    store.accounts.passwords.close()

    @property
    def write_failure(self) -> str | None:
        """Why the last commit failed, as on a full disk, until one succeeds. It names no path."""
        return self._engine.write_failure

    async def write(self, writes: Sequence[Write], author: Author) -> list[WriteResult | Failure]:
        """Make the writes in order, in one commit that is on disk when this returns.

        A write that cannot be made gives its `Failure`, and the others go ahead. If the commit
        itself fails, this raises and nothing was written.
        """
        await self.writer.hook.before_write((each.address.collection for each in writes), author)
        return await self.already_made(author) or await self.writer.write(writes, author)

    async def write_one(self, write: Write, author: Author) -> WriteResult:
        [outcome] = all_made(await self.write([write], author))
        return outcome

    async def write_together(
        self,
        collection: str,
        compose: Callable[[Reader], Awaitable[Sequence[Write]]],
        author: Author,
    ) -> list[WriteResult]:
        """Make all of some writes to one collection, or none. Raises the first `Failure`.

        `compose` chooses them from within the transaction, so nothing changes in between.
        """

        async def procedure(transaction: Transaction) -> list[WriteResult]:
            return all_made(
                await self.writer.apply(transaction, await compose(transaction), author)
            )

        await self.writer.hook.before_write([collection], author)
        if earlier := await self.already_made(author):
            return all_made(earlier)
        return self.writer.hook.with_warnings(await self.writer.run(procedure))

    async def already_made(self, author: Author) -> list[WriteResult | Failure] | None:
        """What came of the request with the author's receipt, if it has been committed before."""
        outcomes = await idempotency.find_outcomes(self._engine, self.documents, author)
        await self.writer.wait_until_searchable(positions_of(outcomes or ()))
        return outcomes

    async def extent_of(self, collection: str) -> retention.Extent:
        return await retention.extent_of(self._engine, collection)

    async def excess_of(self, collection: str, keep: int) -> int:
        """How many revisions `truncate` would erase."""
        return await retention.excess_of(self.reader, collection, keep, int(self.options.clock()))

    async def truncate(
        self, collection: str, keep: int, author: Author, expected_revision: int | None = None
    ) -> int:
        """Erase older revisions, unless the collection's latest is not that expected."""
        check_name("collection", collection)
        return await retention.truncate(
            self.writer, collection, keep, author, expected_revision, self.options
        )

    async def purge_collection(
        self, name: str, author: Author, expected_revision: int | None = None
    ) -> int:
        """Erase a collection and its history, unless its latest revision is not that expected."""
        check_name("collection", name)
        return await retention.purge_collection(
            self.writer, name, author, expected_revision, self.options
        )

    async def sweep(self) -> None:
        """Remove what has outlived its TTL or retention. An open store does this by itself."""
        await retention.sweep(self._engine, self.writer, self.options)
        await self.tasks.sweep()
        await self.mcp_sessions.sweep()

    async def secret(self) -> str:
        """Random, and made with the database."""
        [(secret,)] = await self._engine.fetch("SELECT secret FROM store")
        return str(secret)

    async def size(self) -> int:
        """The bytes that the database takes."""
        return await self._engine.size()

    async def run_as_leader(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Work that one replica does at a time. It may be cancelled, and begun again later."""
        await (self.cluster.run_as_leader(name, work) if self.cluster else work())

    async def _keep_sweeping(self) -> None:
        while True:
            await self.sweep()
            await asyncio.sleep(self.options.sweep_interval)
