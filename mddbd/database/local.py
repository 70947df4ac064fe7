"""The database in the owner process: the store, its indexes and its background workers."""

import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from config.settings import Settings
from mddbd.database.audit import perform_audited
from mddbd.embedding.manager import EmbeddingManager
from mddbd.limits import conversion_limits
from mddbd.operations.base import Access, Caller, Operation, OperationContext, RequestT, ResultT
from mddbd.operations.folders import following_folders
from mddbd.reranking.reranker import open_reranker
from mddbd.workers.jobs import run_jobs
from mddbd.workers.webhooks import deliver_webhooks
from storage.backup import schedule
from storage.convert.pool import Converter
from storage.db.file_locks import side_path
from storage.fulltext.index import TextIndex
from storage.fulltext.types import IndexOptions
from storage.store import Store, StoreOptions
from storage.supervisor import Supervisor, current_supervisor, supervised

_DAY = 24 * 60 * 60
_CENTURY = 100 * 365 * _DAY


@dataclass(frozen=True, slots=True)
class LocalDatabase:
    """A `Database` that performs operations in this process."""

    _context: OperationContext
    _supervisor: Supervisor
    _is_command: bool

    async def call(
        self, operation: Operation[RequestT, ResultT], request: RequestT, caller: Caller
    ) -> ResultT:
        if operation.uses_store:
            await self._context.store.caches.catch_up()
        if self._is_command and operation.access is Access.READ:
            # A command may exit before the background worker has done this.
            await self._context.store.rederiver.complete()
        context = self._context.for_caller(caller)
        if current_supervisor() is self._supervisor:
            return await perform_audited(operation, request, context)
        with self._supervisor.as_current():
            return await perform_audited(operation, request, context)


@asynccontextmanager
async def open_local_database(
    settings: Settings, *, is_command: bool
) -> AsyncIterator[LocalDatabase]:
    """Open the store and its indexes, and start the workers. Raises `AlreadyOwned`.

    A command may lack the server's settings, so it runs no jobs, schedules no backups and applies
    no retention. A server in read mode applies only that of the audit log, to which it adds.
    Audit events expire while the log is off too, but not by the settings of an agent's own server.
    """
    keeps_history = is_command or settings.is_read_only
    is_writable_daemon = not (settings.is_read_only or settings.mcp_stdio)
    expires_audit_events = (settings.audits or is_writable_daemon) and not is_command
    store_options = StoreOptions(
        default_language=settings.fts_default_lang,
        max_document_bytes=settings.max_document_bytes,
        max_front_matter_bytes=settings.max_front_matter_bytes,
        max_queued_writes=settings.max_queued_writes,
        max_queued_bytes=settings.max_queued_bytes,
        max_change_set_documents=settings.max_change_set_documents,
        max_proposals=settings.max_proposals,
        max_proposal_documents=settings.max_proposal_documents,
        max_proposal_bytes=settings.max_proposal_bytes,
        proposal_retention=_CENTURY if keeps_history else settings.proposal_retention,
        max_stored_tasks=settings.max_stored_tasks,
        deleted_retention=_CENTURY if keeps_history else settings.deleted_retention,
        change_retention=_CENTURY if keeps_history else settings.change_retention,
        git_interval=settings.git_interval,
        git_timeout=settings.git_timeout,
        git_max_bytes=settings.git_max_bytes,
        backup_folder=settings.backup_dir,
        backup_interval=0 if is_command else _if_set(settings, "backup_interval"),
        backup_keep=_if_set(settings, "backup_keep"),
        backup_before_migration=settings.backup_before_migration,
        enables_auto_vacuum=not settings.is_read_only,
        audit_is_allowed=settings.audit_enabled is not False,
        audit_retention=settings.audit_retention_days * _DAY if expires_audit_events else None,
        audit_max_events=None if is_command else settings.audit_max_events,
    )
    index_options = IndexOptions(
        stemming=settings.fts_stemming,
        synonyms=settings.fts_synonyms,
        default_language=settings.fts_default_lang,
        query_seconds=settings.fts_timeout,
    )
    converter_limits = conversion_limits(settings), settings.max_document_bytes
    index_folder = side_path(settings.local_path, ".derived") / "text"
    with current_supervisor().as_current() as supervisor:
        async with (
            Store.open(settings.local_path, store_options, url=settings.postgres_url) as store,
            store.audit.running(),
            _schedule_backups(store),
            TextIndex.open(store, index_folder, index_options) as index,
            EmbeddingManager.open(store, settings, erases_history=not keeps_history) as embeddings,
            open_reranker(settings, preload=not is_command) as reranker,
            following_folders(store, settings),
            Converter(*converter_limits).running() as converter,
            Converter(*converter_limits).running() as renderer,
            deliver_webhooks(store, settings),
        ):
            context = OperationContext(
                store,
                index,
                embeddings,
                reranker,
                converter,
                renderer,
                settings,
                time.monotonic(),
                Caller("job", "wr"),
            )
            async with nullcontext() if is_command else run_jobs(context):
                yield LocalDatabase(context, supervisor, is_command)


def _if_set(settings: Settings, name: str) -> Any:
    return getattr(settings, name) if name in settings.model_fields_set else None


def _schedule_backups(store: Store) -> AbstractAsyncContextManager[None]:
    if store.options.backup_interval == 0:
        return nullcontext()
    run = store.backup_schedule.run
    return supervised("backups", lambda: store.run_as_leader(schedule.LEADER_LOCK, run))
