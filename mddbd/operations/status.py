"""What the database holds.

Whether the database works.

What each MCP client must be told to reach a running daemon.
"""

import hashlib
import heapq
import time
from typing import Any, Literal, Self

from pydantic import Field, SecretStr

from config.settings import Mode, Settings, is_of_owner
from mddbd.client_configs import CLIENTS, DEFAULT_NAME, Client, Http, configuration
from mddbd.operations.base import Access, EmptyRequest, OperationContext, Request, Result, operation
from mddbd.operations.fields import Offset
from storage.collections.config import Config
from storage.errors import Indexing
from storage.folders.state import Folder, State
from storage.read import documents
from storage.semantic.types import Status
from storage.supervisor import current_supervisor

_NAMED_FILES = 10
_NAME_LENGTH = 200


class GetStats(Request):
    offset: Offset = Field(0, description="How many collections to skip.")


class OwnerSettings(Result):
    values: dict[str, Any]


class FolderStats(Result):
    path: str
    state: State
    takes_writes: bool
    skipped_count: int
    skipped: dict[str, str]
    """The first few paths that are left out, and why."""
    hint: str | None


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


class IndexQueue(Result):
    ready: bool
    processed: int
    queue_len: int
    failed: int = 0
    fallbacks: int = 0
    """MDDB has both. Here a write is never dropped from the queue, or indexed another way."""


class Stats(Result):
    """What concerns the whole database is only for those who may read all of it."""

    database_path: str | None = None
    database_size: int | None = None
    mode: Mode
    collections: list[CollectionStats]
    total_documents: int
    total_revisions: int
    total_meta_indices: int
    index_queue: IndexQueue | None = None
    uptime: str


@operation(Access.READ)
async def get_stats(request: GetStats, context: OperationContext) -> Stats:
    """List the collections, with how much each holds."""
    rights = context.caller.rights
    folders = {each.collection: _folder_stats(each, context) for each in context.store.folders}
    held = {name: documents.CollectionStats(name, 0, 0, 0, 0) for name in folders}
    held |= {each.name: each for each in await context.store.documents.collection_stats()}
    configs = await context.store.collection_configs.configs(list(filter(rights.may_read, held)))
    collections = [
        CollectionStats(
            name=each.name,
            document_count=each.documents,
            revision_count=each.revisions,
            meta_index_count=each.meta_values,
            checksum=f"{each.checksum:08x}",
            folder=folders.get(each.name),
            **_labels(configs.get(each.name)),
        )
        for each in sorted(held.values())
        if rights.may_read(each.name)
    ]
    index = context.index.status
    minutes, seconds = divmod(int(time.monotonic() - context.opened_at), 60)
    stats = Stats(
        mode=context.caller.mode,
        collections=collections[request.offset :],
        total_documents=sum(each.document_count for each in collections),
        total_revisions=sum(each.revision_count for each in collections),
        total_meta_indices=sum(each.meta_index_count for each in collections),
        uptime=f"{minutes // 60}h{minutes % 60}m{seconds}s",
    )
    if rights.may_read():
        stats.database_path, stats.database_size = (
            context.settings.database_name,
            await context.store.size(),
        )
        stats.index_queue = IndexQueue(
            ready=index.ready, processed=index.documents, queue_len=index.backlog
        )
    return stats


@operation(Access.ADMIN, writes=False, uses_store=False)
async def get_owner_settings(request: EmptyRequest, context: OperationContext) -> OwnerSettings:
    """The settings that belong to the process that owns the database, and bind its guests."""
    values = owner_settings(context.settings)
    for name in ("deleted_retention", "change_retention"):
        if getattr(context.store.options, name) != values[name]:  # This owner erases no history.
            del values[name]
    return OwnerSettings(values=values)


def owner_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that an owner decides, as JSON values. A secret gives its digest."""
    return {name: _comparable(value) for name, value in settings if is_of_owner(name)}


def _comparable(value: object) -> object:
    if isinstance(value, SecretStr):
        return hashlib.sha256(ascii(value.get_secret_value()).encode()).hexdigest()
    if isinstance(value, tuple):
        return sorted(map(_as_text, value))
    return _as_text(value) if isinstance(value, str) else value


def _labels(config: Config | None) -> dict[str, str | None]:
    if config is None:
        return {}
    labels = {name: config.get(name) for name in ("description", "icon", "color")}
    return labels | {"type": config.get("type", "default")}


def _folder_stats(folder: Folder, context: OperationContext) -> FolderStats:
    first = heapq.nsmallest(_NAMED_FILES, folder.skipped.items())
    return FolderStats(
        path=_as_text(str(folder.tree.root)),
        state=folder.state,
        takes_writes=context.caller.write_back and context.caller.mode != "read",
        skipped_count=len(folder.skipped),
        skipped={_as_text(path)[-_NAME_LENGTH:]: why[-_NAME_LENGTH:] for path, why in first},
        hint=folder.notice,
    )


def _as_text(path: str) -> str:
    """A file's name need not be UTF-8."""
    return path.encode(errors="backslashreplace").decode()


PATIENCE_SECONDS = 5
"""A database that takes longer to answer counts as one that cannot be read."""

Problem = Literal["writes_failing", "indexing", "embedding_failing", "worker_failing"]


class Health(Result):
    """Anyone may see it, so it holds no name, path or number."""

    status: Literal["healthy", "degraded"]
    mode: Mode
    problems: list[Problem] | None

    def with_local_workers(self) -> Self:
        """Adds the failures of this process's workers, which the owner cannot see in a guest."""
        problems = self.problems or []
        if "worker_failing" in problems or not current_supervisor().failing:
            return self
        return self.model_copy(
            update={"status": "degraded", "problems": [*problems, "worker_failing"]}
        )


class Vitals(Result):
    database_size: int
    writes_are_failing: bool
    index_is_ready: bool
    index_backlog: int
    embedding: Status | None
    failing_workers: list[str]


@operation(Access.ANYONE)
async def get_health(request: EmptyRequest, context: OperationContext) -> Health:
    """Check that the database can be read, and say what else does not work."""
    vitals = await _vitals(context)
    # Only at first. After a restore all of them rebuild, and must go on serving the rest.
    if context.store.cluster and not context.index.is_warm:
        raise Indexing("this replica is building its index, and will then take requests")
    problems: list[Problem] = []
    if vitals.writes_are_failing:
        problems.append("writes_failing")
    # Nor is it ready while it is checked at start-up, but a search waits that out.
    if not vitals.index_is_ready and (vitals.index_backlog or context.index.is_failing):
        problems.append("indexing")
    if vitals.embedding and vitals.embedding.trouble:
        problems.append("embedding_failing")
    if vitals.failing_workers:
        problems.append("worker_failing")
    status: Literal["healthy", "degraded"] = "degraded" if problems else "healthy"
    return Health(status=status, mode=context.caller.mode, problems=problems or None)


@operation(Access.ADMIN, writes=False)
async def get_vitals(request: EmptyRequest, context: OperationContext) -> Vitals:
    """The figures behind the health check."""
    return await _vitals(context)


@operation(Access.ANYONE, uses_store=False)
async def require_nothing(request: EmptyRequest, context: OperationContext) -> Result:
    """Stands in for the guard of a page that the settings open to anyone."""
    return Result()


async def _vitals(context: OperationContext) -> Vitals:
    await context.store.secret()  # From a table, since the size is known without reading one.
    size, index = await context.store.size(), context.index.status
    return Vitals(
        database_size=size,
        writes_are_failing=context.store.write_failure is not None,
        index_is_ready=index.ready,
        index_backlog=index.backlog,
        embedding=vectors.status if (vectors := context.embeddings.index) else None,
        failing_workers=current_supervisor().failing,
    )


class GetClientConfigs(Request):
    url: str = Field(max_length=2000, description="The MCP endpoint, as the client reaches it.")


class ClientConfig(Result):
    client: str
    title: str
    instructions: str
    text: str


class ClientConfigs(Result):
    configs: list[ClientConfig]


@operation(Access.SIGNED_IN)
async def get_client_configs(request: GetClientConfigs, context: OperationContext) -> ClientConfigs:
    """Give the configuration that connects each of the common MCP clients to a URL."""
    return ClientConfigs(configs=[_config(*each, request.url) for each in CLIENTS.items()])


def _config(name: str, client: Client, url: str) -> ClientConfig:
    if client.takes_url:
        instructions, text = client.instructions, configuration(client, DEFAULT_NAME, Http(url))
    else:
        instructions = "It takes no URL. Where the database is, this prints its configuration."
        text = f"mddbd connect {name}"
    return ClientConfig(client=name, title=client.title, instructions=instructions, text=text)
