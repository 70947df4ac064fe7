"""The answer of `GET /v1/config`, which describes this process and the model in use."""

from typing import Any

from aiohttp import web

from config.settings import Mode, Settings
from mcp_endpoint import ServedRevisions
from mddbd import __version__
from mddbd.operations.meaning.upkeep import Chunking, ModelInUse
from mddbd.operations.operation import Result
from mddbd.rest.route import Call, as_object


class Listener(Result):
    enabled: bool = False
    addr: str = ""


class McpListener(Listener):
    stdio: bool
    revision: str
    supported_revisions: list[str]
    revision_pinned: bool
    handshake_revision: str | None


class Protocols(Result):
    """MDDB's clients expect to be told of gRPC and HTTP/3, which mddbd does not have."""

    http: Listener
    mcp: McpListener
    grpc: Listener
    http3: Listener


class Configuration(Result):
    version: str
    database_path: str
    mode: Mode
    protocols: Protocols
    auth_enabled: bool
    metrics_enabled: bool
    search_stats_enabled: bool
    chunk_config: Chunking
    vector_config: ModelInUse | None


async def configuration_response(model: ModelInUse, call: Call[Any]) -> web.Response:
    return await as_object(_described(call.settings, model), call)


def _described(settings: Settings, model: ModelInUse) -> Configuration:
    revisions = ServedRevisions(settings.mcp_protocol_version)
    mcp = McpListener(
        enabled=settings.mcp_enabled,
        addr=str(settings.mcp_address),
        stdio=settings.mcp_stdio,
        revision=revisions.newest,
        supported_revisions=list(revisions.supported),
        revision_pinned=revisions.pinned,
        handshake_revision=revisions.handshake,
    )
    http = Listener(enabled=settings.http_enabled, addr=str(settings.rest_address))
    return Configuration(
        version=__version__,
        database_path=settings.database_name,
        mode=settings.mode,
        protocols=Protocols(http=http, mcp=mcp, grpc=Listener(), http3=Listener()),
        auth_enabled=settings.auth_enabled,
        metrics_enabled=settings.metrics,
        search_stats_enabled=settings.search_stats,
        chunk_config=Chunking(chunk_size=settings.embedding_chunk_size, max_tokens=None),
        vector_config=model if model.enabled else None,
    )
