"""Server status: statistics, health, the owner's settings and MCP client configurations."""

import heapq
import shlex
import time
from typing import Any, Literal, Self

from pydantic import Field

from config.settings import Mode, owner_settings
from config.values import escape_undecodable
from mddbd import client_configs
from mddbd.client_configs import CLIENTS, DEFAULT_NAME, Auth, ClientApp, HttpServer
from mddbd.operations.base import Access, EmptyRequest, OperationContext, Request, Result, operation
from mddbd.operations.fields import Offset
from mddbd.reranking.types import RerankerStatus
from storage.backup.schedule import BackupStatus
from storage.collections.config import Config
from storage.errors import Indexing
from storage.folders.state import Folder, FolderState
from storage.read import documents
from storage.semantic.types import VectorIndexStatus
from storage.supervisor import current_supervisor

_MAX_LISTED_FILES = 10
_MAX_NAME_LENGTH = 200

HealthProblem = Literal[
    "writes_failing",
    "indexing",
    "embedding_failing",
    "rerank_failing",
    "worker_failing",
    "worker_stuck",
    "git_failing",
    "git_conflict",
    "backup_failing",
    "backup_overdue",
]


class GetStats(Request):
    offset: Offset = Field(0, description="Number of collections to skip.")


class OwnerSettings(Result):
    values: dict[str, Any]


class GitStats(Result):
    """The state of a collection's git remote."""

    commit: str | None
    push_branch: str | None
    unpushed: int
    """The number of file changes that wait to be pushed."""
    push_error: str | None
    conflict_count: int
    conflicts: list[str]
    """The keys of the first few conflict copies."""


class FolderStats(Result):
    path: str
    """The watched folder, or the git remote without its credential."""
    state: FolderState
    takes_writes: bool
    skipped_count: int
    skipped: dict[str, str]
    """The first few skipped paths, each with the reason."""
    hint: str | None
    git: GitStats | None


class CollectionStats(Result):
    name: str
    document_count: int
    revision_count: int
    meta_index_count: int
    checksum: str
    type: str | None = None
    description: str | None = None
    icon: str | None = None
    color: str | None = None
    folder: FolderStats | None


class IndexQueueStats(Result):
    ready: bool
    processed: int
    queue_len: int
    failed: int = 0
    fallbacks: int = 0
    """Always 0, like `failed`. MDDB has both, but here no write is dropped or indexed otherwise."""


class DatabaseStats(Result):
    """Database statistics. Database-wide fields need read access to every collection."""

    database_path: str | None = None
    database_size: int | None = None
    mode: Mode
    collections: list[CollectionStats]
    total_documents: int
    total_revisions: int
    total_meta_indices: int
    index_queue: IndexQueueStats | None = None
    stale_documents: int | None = None
    """The number of documents that wait to be parsed again after an upgrade, if any do."""
    uptime: str


class HealthStatus(Result):
    """The result of a health check. It is public, so it holds no name, path or count."""

    status: Literal["healthy", "degraded"]
    mode: Mode
    problems: list[HealthProblem] | None
    last_backup_age_seconds: int | None = None
    """The age of the newest verified backup that this database made, if there is one."""

    def with_local_workers(self) -> Self:
        """Add this process's worker failures, which the owner process cannot see in a guest."""
        problems = self.problems or []
        if "worker_failing" in problems or not current_supervisor().failing:
            return self
        return self.model_copy(
            update={"status": "degraded", "problems": [*problems, "worker_failing"]}
        )


class HealthCauses(Result):
    causes: dict[HealthProblem, str]
    """Each current problem, with its error or the names of what has it. That may be empty."""


class HealthDetails(Result):
    database_size: int
    write_failure: str | None
    index_is_ready: bool
    index_backlog: int
    embedding: VectorIndexStatus | None
    reranker: RerankerStatus | None
    failing_workers: list[str]
    stuck_workers: list[str]
    backups: BackupStatus
    audit_events_dropped: int


class GetClientConfigs(Request):
    url: str = Field(max_length=2000, description="The MCP endpoint, as the client reaches it.")
    auth: Auth | None = Field(
        None, description="How the client authenticates. Default: the best that the daemon offers."
    )


class ClientConfig(Result):
    client: str
    title: str
    instructions: str
    text: str


class ClientConfigList(Result):
    auth: Auth
    configs: list[ClientConfig]


@operation(Access.READ)
async def get_stats(request: GetStats, context: OperationContext) -> DatabaseStats:
    """List the collections, with their document and revision counts."""
    rights = context.caller.rights
    folders = {
        folder.collection: await _folder_stats(folder, context) for folder in context.store.folders
    }
    stored = {name: documents.CollectionStats(name, 0, 0, 0, 0) for name in folders}
    stored |= {
        collection.name: collection
        for collection in await context.store.documents.collection_stats()
    }
    configs = await context.store.collection_configs.configs(list(filter(rights.may_read, stored)))
    collections = [
        CollectionStats(
            name=collection.name,
            document_count=collection.documents,
            revision_count=collection.revisions,
            meta_index_count=collection.meta_values,
            checksum=f"{collection.checksum:08x}",
            folder=folders.get(collection.name),
            **_config_labels(configs.get(collection.name)),
        )
        for collection in sorted(stored.values())
        if rights.may_read(collection.name)
    ]
    index = context.index.status
    minutes, seconds = divmod(int(time.monotonic() - context.opened_at), 60)
    stats = DatabaseStats(
        mode=context.caller.mode,
        collections=collections[request.offset :],
        total_documents=sum(collection.document_count for collection in collections),
        total_revisions=sum(collection.revision_count for collection in collections),
        total_meta_indices=sum(collection.meta_index_count for collection in collections),
        uptime=f"{minutes // 60}h{minutes % 60}m{seconds}s",
    )
    if rights.may_read():
        stats.database_path = context.settings.database_name
        stats.database_size = await context.store.size()
        stats.stale_documents = await context.store.rederiver.count_stale() or None
        stats.index_queue = IndexQueueStats(
            ready=index.ready, processed=index.documents, queue_len=index.backlog
        )
    return stats


@operation(Access.ADMIN, writes=False, uses_store=False)
async def get_owner_settings(request: EmptyRequest, context: OperationContext) -> OwnerSettings:
    """Get the settings that the owner process decides, and that also apply to its guests."""
    values = owner_settings(context.settings)
    for name in ("deleted_retention", "change_retention"):
        if getattr(context.store.options, name) != values[name]:  # This owner erases no history.
            del values[name]
    return OwnerSettings(values=values)


@operation(Access.ANYONE)
async def get_health(request: EmptyRequest, context: OperationContext) -> HealthStatus:
    """Check that the database can be read, and list any other problems."""
    details = await _collect_health_details(context)
    # Only at startup. After a restore every replica rebuilds, and must keep serving other requests.
    if context.store.cluster and not context.index.is_warm:
        raise Indexing("this replica is building its index, and will then take requests")
    problems = list(_find_problems(details, context))
    backed_up_at, now = details.backups.last_good_at, context.store.options.clock()
    return HealthStatus(
        status="degraded" if problems else "healthy",
        mode=context.caller.mode,
        problems=problems or None,
        last_backup_age_seconds=None if backed_up_at is None else max(int(now - backed_up_at), 0),
    )


@operation(Access.ADMIN, writes=False)
async def get_health_details(request: EmptyRequest, context: OperationContext) -> HealthDetails:
    """Get the measurements behind the health check."""
    return await _collect_health_details(context)


@operation(Access.ADMIN, writes=False)
async def get_health_causes(request: EmptyRequest, context: OperationContext) -> HealthCauses:
    """Get the cause of each problem that the health check lists."""
    return HealthCauses(causes=_find_problems(await _collect_health_details(context), context))


@operation(Access.ANYONE, uses_store=False)
async def allow_anonymous(request: EmptyRequest, context: OperationContext) -> Result:
    """Allow any caller. This replaces the access check of a route that the settings make public."""
    return Result()


@operation(Access.SIGNED_IN)
async def get_client_configs(
    request: GetClientConfigs, context: OperationContext
) -> ClientConfigList:
    """Get the configuration that connects each common MCP client to a URL."""
    server = HttpServer(request.url, request.auth or client_configs.default_auth(context.settings))
    return ClientConfigList(
        auth=server.auth,
        configs=[
            _build_client_config(name, client, server, context) for name, client in CLIENTS.items()
        ],
    )


def _config_labels(config: Config | None) -> dict[str, str | None]:
    if config is None:
        return {}
    labels = {name: config.get(name) for name in ("description", "icon", "color")}
    return labels | {"type": config.get("type", "default")}


async def _folder_stats(folder: Folder, context: OperationContext) -> FolderStats:
    first = heapq.nsmallest(_MAX_LISTED_FILES, folder.skipped.items())
    return FolderStats(
        path=escape_undecodable(str(folder.git.remote if folder.git else folder.tree.root)),
        state=folder.state,
        takes_writes=context.caller.write_back
        and context.caller.mode != "read"
        and not folder.is_fixed,
        skipped_count=len(folder.skipped),
        skipped={
            escape_undecodable(path)[-_MAX_NAME_LENGTH:]: reason[-_MAX_NAME_LENGTH:]
            for path, reason in first
        },
        hint=folder.notice,
        git=await _git_stats(folder, context),
    )


async def _git_stats(folder: Folder, context: OperationContext) -> GitStats | None:
    if not folder.git:
        return None
    status = folder.git.status
    return GitStats(
        commit=status.commit or None,
        push_branch=folder.git.remote.push_branch or None,
        unpushed=await context.store.folders.count_unpushed(folder.collection),
        push_error=status.push_error,
        conflict_count=status.conflict_count,
        conflicts=list(status.conflicts),
    )


async def _collect_health_details(context: OperationContext) -> HealthDetails:
    await context.store.secret()  # Reads a table, which getting the size does not.
    size, index = await context.store.size(), context.index.status
    return HealthDetails(
        database_size=size,
        write_failure=context.store.write_failure,
        index_is_ready=index.ready,
        index_backlog=index.backlog,
        embedding=vectors.status if (vectors := context.embeddings.index) else None,
        reranker=context.reranker.status if context.reranker else None,
        failing_workers=current_supervisor().failing,
        stuck_workers=current_supervisor().stuck,
        backups=await context.store.backup_schedule.status(),
        audit_events_dropped=context.store.audit.dropped,
    )


def _find_problems(details: HealthDetails, context: OperationContext) -> dict[HealthProblem, str]:
    """Map each problem to its cause, which may name a path and so is only for an admin."""
    remotes = {
        folder.collection: folder.git.status for folder in context.store.folders if folder.git
    }
    git_errors = [
        f"{name}: {error}"
        for name, remote in remotes.items()
        if (error := remote.fetch_error or remote.push_error)
    ]
    conflicts = [name for name, remote in remotes.items() if remote.conflict_count]
    # The index is also not ready during its startup check, but a search waits for that to end.
    is_indexing = not details.index_is_ready and (details.index_backlog or context.index.is_failing)
    backup_error = context.store.backup_schedule.last_error
    causes: dict[HealthProblem, str | None] = {
        "writes_failing": details.write_failure,
        "indexing": f"{details.index_backlog:,} documents remain" if is_indexing else None,
        "embedding_failing": details.embedding.error if details.embedding else None,
        "rerank_failing": details.reranker.error if details.reranker else None,
        "worker_failing": ", ".join(details.failing_workers) or None,
        "worker_stuck": ", ".join(details.stuck_workers) or None,
        "git_failing": "; ".join(git_errors) or None,
        "git_conflict": ", ".join(conflicts) or None,
        "backup_failing": backup_error if details.backups.is_failing else None,
        "backup_overdue": "" if details.backups.is_overdue else None,
    }
    return {
        problem: escape_undecodable(cause) for problem, cause in causes.items() if cause is not None
    }


def _connect_command(client_name: str, context: OperationContext) -> str:
    """Return the command that connects a client to this database, from any folder of its host."""
    words, settings = ["mddbd", "connect", client_name], context.settings
    if not settings.database_url and context.caller.rights.may_read():
        words += ["--db", escape_undecodable(str(settings.path.absolute()))]
    return shlex.join(words)


def _build_client_config(
    name: str, client: ClientApp, server: HttpServer, context: OperationContext
) -> ClientConfig:
    if reason := client_configs.explain_unsupported(client, server):
        text = "" if client.is_hosted else _connect_command(name, context)
        return ClientConfig(client=name, title=client.title, instructions=reason, text=text)
    return ClientConfig(
        client=name,
        title=client.title,
        instructions=client_configs.instructions_for(client, DEFAULT_NAME, server),
        text=client_configs.render_configuration(client, DEFAULT_NAME, server),
    )
