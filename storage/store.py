"""`Store`, which opens a database and holds its readers, its writer and its other components.

ref = DocumentRef("notes", "hello.md")
async with Store.open(Path("mddb.db")) as store:
    await store.write_one(Put(ref, b"# Hello"), Author("me", "python"))
    document = await store.documents.get(ref)
"""

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Self

from storage.audit import AuditLog
from storage.auth.accounts import Accounts
from storage.backup.backups import BackupFolder, Backups
from storage.backup.migration import backed_up
from storage.backup.schedule import BackupSchedule
from storage.changelog import ChangeLog
from storage.collections import retention
from storage.collections.citations import PublishedSites
from storage.collections.config import CollectionConfigs
from storage.collections.dictionaries import Dictionaries
from storage.concurrency import KeyedLocks
from storage.db.connect import open_engine
from storage.db.engine import MAINTENANCE_LEADER_LOCK, Engine, Reader, Transaction
from storage.db.file_locks import hold_owner_lock
from storage.documents import (
    Author,
    DocumentRef,
    Write,
    WriteResult,
    check_name,
    unwrap_results,
    written_positions,
)
from storage.errors import Failure
from storage.folders.manager import FolderManager
from storage.grep.scan import Scanner
from storage.integrity import BAD_COUNTER_ROW, IntegrityChecker
from storage.jobs import Jobs
from storage.links.breakage import UpdateFilter
from storage.links.loader import NO_PENDING_CHANGES, PendingChanges
from storage.links.queries import LinkReader
from storage.links.suggestions import Suggester
from storage.mcp_sessions import McpSessions
from storage.options import StoreOptions
from storage.proposals.decisions import Decisions
from storage.proposals.draft import Draft
from storage.proposals.relinking import Relinker
from storage.proposals.table import Proposals
from storage.read.aggregates import Aggregates
from storage.read.documents import DocumentReader
from storage.read.history import HistoryReader
from storage.supervisor import supervised
from storage.tasks import TaskCommandQueue, Tasks
from storage.webhooks import Webhooks
from storage.write import compaction, idempotency
from storage.write.change_sets import ChangeSetResult, ChangeSetWriter, Compose
from storage.write.writer import Writer

__all__ = ["Store", "StoreOptions"]


class Store:
    """An open database: documents, their revisions, the change log and all other tables."""

    def __init__(self, path: Path, engine: Engine, log: ChangeLog, options: StoreOptions) -> None:
        self.options = options
        self.log = log
        self.reader: Reader = engine
        """Runs SQL against the committed state."""
        self.writer = Writer(engine, log, options)
        self.parser = self.writer.parser
        self.rederiver = self.writer.rederiver
        self.compactor = compaction.Compactor(engine, self.writer, log, options)
        self.documents = DocumentReader(engine, options, self.rederiver, self.writer.row_cache)
        self.aggregates = Aggregates(engine, self.documents)
        self.scanner = Scanner(engine, self.documents)
        self.suggester = Suggester(engine, self.documents, log)
        self.histories = HistoryReader(engine, options)
        self.update_filter = UpdateFilter(engine)
        self.edit_locks = KeyedLocks[DocumentRef]()
        """Per-document locks that serialize read-modify-write edits within this process."""
        self._engine = engine
        self.caches = self.writer.caches
        self.cluster = engine.cluster
        self.folders = FolderManager(path, engine, self.writer, log.identity, options)
        self.change_sets = ChangeSetWriter(
            engine, self.documents, self.writer, self.folders.staging, log, options
        )
        self.dictionaries = Dictionaries(self.writer)
        self.collection_configs = CollectionConfigs(engine, self.writer)
        self.sites = PublishedSites(engine, self.documents, self.folders, log, self.caches)
        self.tasks = Tasks(path, engine, self.writer, options)
        self.task_commands = TaskCommandQueue(engine, self.writer)
        self.jobs = Jobs(engine, self.tasks, self.writer, options)
        self.mcp_sessions = McpSessions(engine, self.writer, options)
        self.proposals = Proposals(engine, self.writer, options)
        relinker = Relinker(self.link_reader, self.parser, self.folders, options)
        self.decisions = Decisions(self.proposals, engine, self.change_sets, relinker, options)
        self.draft: Draft | None = None
        """In a store from `proposing`, the draft that takes every write of a document."""
        self.webhooks = Webhooks(engine, self.writer)
        self.accounts = Accounts(engine, self.writer, options)
        self.backups = Backups(path, engine, self.writer, options)
        self.backup_schedule = BackupSchedule(self.backups, options)
        self.audit = AuditLog(engine, self.writer, options)
        self.checker = IntegrityChecker(engine, self.writer)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, path: Path, options: StoreOptions | None = None, *, url: str | None = None
    ) -> AsyncIterator[Self]:
        """Open the database at `path` as its owner, creating it if needed.

        Raises `AlreadyOwned` if another process has it. Given a PostgreSQL `url`, run as a replica
        of that database, and keep only derived files beside `path`.
        """
        options = options or StoreOptions()
        with hold_owner_lock(path):
            folder = BackupFolder(path, options.backup_folder)
            guard = partial(backed_up, folder) if options.backup_before_migration else None
            opening = open_engine(
                url or path, guard, enables_auto_vacuum=options.enables_auto_vacuum
            )
            async with opening as engine, AsyncExitStack() as stack:
                if len(rows := await engine.fetch("SELECT identity, head FROM store")) != 1:
                    raise engine.corruption_error(BAD_COUNTER_ROW)
                [(identity, head)] = rows
                log = ChangeLog(engine, identity, head)
                store = cls(path, engine, log, options)
                await stack.enter_async_context(store.parser.workers.running("idle parsers"))
                stack.callback(store.scanner.close)
                await store.caches.load()
                await store.folders.load()
                await store.backups.clear_scratch()
                try:
                    async with (
                        supervised(
                            "rederivation", lambda: store.rederiver.run(store.run_as_leader)
                        ),
                        supervised("cache invalidation", store.caches.follow_notifications),
                        supervised(
                            "expiry",
                            lambda: store.run_as_leader(
                                MAINTENANCE_LEADER_LOCK, store._sweep_periodically
                            ),
                        ),
                        supervised(
                            "compaction",
                            lambda: store.run_as_leader(
                                compaction.LEADER_LOCK, store.compactor.run
                            ),
                        ),
                    ):
                        yield store
                    await store.compactor.finish()
                finally:
                    await store.folders.wait_for_change_sets()
                    await store.writer.close()
                    store.accounts.passwords.close()

    @property
    def write_failure(self) -> str | None:
        """The reason that the last commit failed, until one succeeds. It reveals no path."""
        return self._engine.write_failure

    async def open_draft(self, proposer: str, author: Author) -> Draft:
        """Return a draft on the proposer's open proposal, or on a new one."""
        proposal = await self.proposals.find_open(proposer)
        proposal = proposal or Draft.new_proposal(proposer, author, self.options.clock())
        return Draft(self.proposals, proposal, self.reader, self.writer, self.folders, self.options)

    def proposing(self, draft: Draft) -> Self:
        """Return a view of the store in which the methods that write documents only propose."""
        view = copy.copy(self)
        view.draft = draft
        del view.writer, view.change_sets  # So that a write which bypasses the draft fails.
        return view

    async def write(self, writes: Sequence[Write], author: Author) -> list[WriteResult | Failure]:
        """Apply the writes in order, in one commit that is durable when this returns.

        A rejected write has its `Failure` as its result, and the others go ahead. If the commit
        itself fails, this raises and nothing was written.
        """
        if self.draft:
            return await self.draft.write(writes)
        await self.writer.hook.before_write((write.ref.collection for write in writes), author)
        return await self.find_previous_results(author) or await self.writer.write(writes, author)

    async def write_one(self, write: Write, author: Author) -> WriteResult:
        """Apply one write, and raise its `Failure` if it is rejected."""
        [result] = unwrap_results(await self.write([write], author))
        return result

    async def write_atomically(
        self,
        collection: str,
        compose: Callable[[Reader], Awaitable[Sequence[Write]]],
        author: Author,
    ) -> list[WriteResult]:
        """Apply writes to one collection, all or nothing. Raises the first `Failure`.

        `compose` builds the writes inside the transaction, so what it reads cannot change. No
        document of the collection is stale by then. Every other write waits for it, so anything
        slow belongs in `write_change_set`.
        """

        async def procedure(transaction: Transaction) -> list[WriteResult]:
            return unwrap_results(
                await self.writer.apply(transaction, await compose(transaction), author)
            )

        if self.draft:
            return unwrap_results(await self.draft.write(await compose(self.reader)))
        await self.writer.hook.before_write([collection], author)
        if previous := await self.find_previous_results(author):
            return unwrap_results(previous)
        await self.rederiver.complete([collection])
        return self.writer.hook.with_warnings(await self.writer.run(procedure))

    async def write_change_set(
        self,
        collections: Collection[str],
        compose: Compose,
        author: Author,
        *,
        dry_run: bool = False,
    ) -> ChangeSetResult:
        """Apply what `compose` builds, all or nothing: see `ChangeSetWriter.write`."""
        if self.draft:
            return await self.draft.write_change_set(collections, compose, dry_run=dry_run)
        return await self.change_sets.write(collections, compose, author, dry_run=dry_run)

    async def find_previous_results(self, author: Author) -> list[WriteResult | Failure] | None:
        """Return the results saved under the author's idempotency key, if there are any."""
        if self.draft:
            return None
        results = await idempotency.find_results(self._engine, self.documents, author)
        await self.writer.wait_until_searchable(written_positions(results or ()))
        return results

    async def load_pending(self, collection: str) -> PendingChanges:
        """Return what the draft's proposal changes in a collection, or without a draft nothing."""
        return await self.draft.load_pending(collection) if self.draft else NO_PENDING_CHANGES

    def link_reader(
        self,
        collection: str,
        database: Reader | None = None,
        pending: PendingChanges = NO_PENDING_CHANGES,
    ) -> LinkReader:
        """Return a reader of a collection's links for one request, by default of committed ones."""
        generator = self.sites.configured_generator(collection)
        settings = partial(self.sites.read_settings, collection)
        return LinkReader(
            database or self.reader, collection, self.options, generator, settings, pending
        )

    async def measure_history(self, collection: str) -> retention.HistorySize:
        return await retention.measure_history(self._engine, collection)

    async def count_excess_revisions(self, collection: str, keep: int) -> int:
        """Count the revisions that `truncate` would erase."""
        return await retention.count_excess_revisions(
            self.reader, collection, keep, int(self.options.clock())
        )

    async def truncate(
        self, collection: str, keep: int, author: Author, expected_revision: int | None = None
    ) -> int:
        """Erase all but each document's newest `keep` revisions, and return how many went.

        Raises `Conflict` if the collection's latest revision is not `expected_revision`.
        """
        check_name("collection", collection)
        erased = await retention.truncate(
            self.writer, collection, keep, author, expected_revision, self.options
        )
        self.compactor.wake()
        return erased

    async def purge_collection(
        self, name: str, author: Author, expected_revision: int | None = None
    ) -> int:
        """Erase a collection and its history, and return how many documents it had.

        Raises `Conflict` if the collection's latest revision is not `expected_revision`.
        """
        check_name("collection", name)
        purged = await retention.purge_collection(
            self.writer, name, author, expected_revision, self.options
        )
        self.compactor.wake()
        return purged

    async def sweep(self) -> None:
        """Remove whatever is past its TTL or retention. An open store does this periodically."""
        await retention.sweep(self._engine, self.writer, self.options)
        await self.tasks.sweep()
        await self.proposals.sweep()
        await self.mcp_sessions.sweep()

    async def secret(self) -> str:
        """Return the random secret that was generated when the database was created."""
        [(secret,)] = await self._engine.fetch("SELECT secret FROM store")
        return str(secret)

    async def size(self) -> int:
        """Return the size of the database in bytes."""
        return await self._engine.size()

    async def run_as_leader(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run work on one replica at a time, by leader election on the leader lock `name`.

        The work is cancelled if this replica loses the lock, and may be started again later.
        """
        await (self.cluster.run_as_leader(name, work) if self.cluster else work())

    async def _sweep_periodically(self) -> None:
        while True:
            await self.sweep()
            await asyncio.sleep(self.options.sweep_interval)
