"""Recording what happens to an HTTP request outside any operation, such as its refusal."""

from contextlib import suppress
from functools import lru_cache

from aiohttp import hdrs, web

from mddbd.operations.audit import RecordEvent, identify, record_event
from mddbd.operations.base import Database, clean_client_name
from mddbd.operations.mcp_state import ENDPOINT
from storage.audit import AuditEvent
from storage.auth.oauth import ACCESS_TOKEN_PREFIX
from storage.auth.permissions import Principal
from storage.errors import Failure, Unauthorized

_MAX_HEADER_LENGTH = 200

_clean_cached = lru_cache(maxsize=256)(clean_client_name)


def user_agent(request: web.Request) -> str | None:
    """Return the name that a request's client gives itself, as a short line of plain text."""
    name = request.headers.get("X-Client-Name") or request.headers.get(hdrs.USER_AGENT, "")
    return _clean_cached(name[:_MAX_HEADER_LENGTH])


async def record_request(
    database: Database,
    request: web.Request,
    action: str,
    *,
    actor: str = "",
    client: str = "",
    error: str = "",
    detail: str = "",
) -> None:
    """Record an event with the request's address and user agent. No argument may hold a secret."""
    agent, address = user_agent(request) or "", request.remote or ""
    event = AuditEvent(action, actor, client, agent, address, "http", error, detail)
    with suppress(Failure):  # The request still gets its own response.
        await database.call(record_event, RecordEvent(event=event), ENDPOINT)


async def record_refusal(database: Database, request: web.Request, secret: str) -> None:
    """Record a missing or invalid credential, under the name of its kind."""
    kind = "missing" if not secret else "jwt" if secret.count(".") == 2 else "apikey"
    if secret.startswith(ACCESS_TOKEN_PREFIX):
        kind = "oauth"
    detail = _describe_route(request)
    await record_request(database, request, f"auth.{kind}", error=Unauthorized.code, detail=detail)


async def record_reader_refusal(
    database: Database, request: web.Request, principal: Principal, refusal: Failure
) -> None:
    """Record a request that was refused while it was read, before it reached its operation."""
    actor, client = identify(principal)
    detail = _describe_route(request)
    await record_request(
        database,
        request,
        "auth.request",
        actor=actor,
        client=client,
        error=refusal.code,
        detail=detail,
    )


def _describe_route(request: web.Request) -> str:
    """Give the route's pattern, since the path itself may hold a secret."""
    resource = request.match_info.route.resource
    return f'route="{request.method} {resource.canonical}"' if resource else ""
