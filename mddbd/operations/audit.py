"""Reading the audit log, and recording an event that is not an operation.

`mddbd.database.audit` records the operations.
"""

import re
from typing import Annotated, Literal

from pydantic import Field, create_model

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import NumberAsString
from mddbd.operations.log_range import parse_time
from mddbd.operations.paging import CappedPage, SearchLimit, cap_limit
from storage.audit import AuditEvent, AuditPosition, AuditQuery, unpack_hits
from storage.auth.permissions import ANONYMOUS, Principal
from storage.errors import Invalid, NotFound

FINGERPRINT_LENGTH = 8

_MAX_NANOSECONDS = 2**63 - 1
_UNIX_TIME = re.compile(r"[0-9]{1,11}(\.[0-9]+)?")
_CURSOR = re.compile(r"([0-9]{1,19})-([0-9])-([0-9]{1,18})")

_Text = Annotated[str | None, FieldMark.BLANK_IS_ABSENT, Field(max_length=2000)]
_Time = Annotated[
    Annotated[str, Field(max_length=100)] | None, FieldMark.BLANK_IS_ABSENT, NumberAsString
]
_Nanoseconds = Annotated[int | None, FieldMark.BLANK_IS_ABSENT, Field(ge=0, le=_MAX_NANOSECONDS)]

_FROM_FIELD = Field(None, description="The earliest time: RFC 3339, Unix, or an age such as 2h.")

# A class statement cannot declare a field whose name is a keyword.
_From = create_model("_From", __base__=Request, **{"from": (_Time, _FROM_FIELD)})  # type: ignore[call-overload]


class ListAuditEvents(_From):
    to: _Time = Field(None, description="The latest time, in the same forms.")
    from_nanos: _Nanoseconds = Field(None, description="The earliest `ts`.")
    to_nanos: _Nanoseconds = Field(None, description="The latest `ts`.")
    actor: _Text = Field(None, description="A user's name, or key:NAME.")
    action: _Text = Field(
        None, description="Actions, kinds such as read, or operations, with commas between."
    )
    result: Annotated[Literal["ok", "fail"] | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="Only the events that succeeded, or those that failed."
    )
    error: _Text = Field(None, description="An error code, such as forbidden.")
    client: _Text = Field(None, description="An event's client or userAgent.")
    collection: _Text = Field(None, description="A collection's name.")
    key: _Text = Field(None, description="A key that was read, changed or found by a search.")
    limit: SearchLimit = 100
    cursor: _Text = Field(None, description="The previous page's nextCursor.")


class RecordEvent(Request):
    event: AuditEvent


class AuditEventView(Result):
    ts: int
    """The Unix time in nanoseconds."""
    actor: str | None
    action: str
    operation: str | None
    """The operation's name, which is the same on every transport."""
    resource: str | None
    """The collection and the key, as one path."""
    collection: str | None
    key: str | None
    hits: list[str] | None
    """The keys that a search returned."""
    result: Literal["ok", "fail"]
    error: str | None
    transport: str | None
    client: str | None
    """The OAuth client or the API key that the actor authenticated with."""
    ip: str | None
    user_agent: str | None
    """The name that the client gave itself. Nothing has verified it."""
    detail: str | None


class AuditEventList(CappedPage):
    events: list[AuditEventView]
    count: int
    dropped: int
    """The number of events that this server could not save since it started."""
    next_cursor: str | None


@operation(Access.ADMIN, writes=False, deadline=True)
async def list_audit_events(request: ListAuditEvents, context: OperationContext) -> AuditEventList:
    """List the audit log's events, newest first."""
    if not is_audited(context):
        raise NotFound("audit disabled")  # MDDB's exact words.
    request, cap = cap_limit(request, "limit", context)
    now = context.store.options.clock()
    since = _to_nanoseconds("from", getattr(request, "from"), now)
    until = _to_nanoseconds("to", request.to, now)
    query = AuditQuery(
        actor=request.actor,
        actions=request.action.split(",") if request.action else (),
        client=request.client,
        collection=request.collection,
        key=request.key,
        has_failed=None if request.result is None else request.result == "fail",
        error=request.error,
        since=max(since or 0, request.from_nanos or 0),
        until=min((time for time in (until, request.to_nanos) if time is not None), default=None),
        before=_parse_cursor(request.cursor) if request.cursor else None,
    )
    found = await context.store.audit.find(query, request.limit + 1)
    page = found[: request.limit]
    return AuditEventList(
        events=[_to_view(position, event) for position, event in page],
        count=len(page),
        limit=cap.limit,
        limit_capped=cap.limit_capped,
        dropped=context.store.audit.dropped,
        next_cursor="-".join(map(str, page[-1][0])) if len(found) > len(page) else None,
    )


@operation(Access.ADMIN, writes=False, uses_store=False)
async def record_event(request: RecordEvent, context: OperationContext) -> Result:
    """Record something that a transport did or refused without an operation."""
    context.store.audit.record(request.event)
    return Result()


def identify(principal: Principal | None) -> tuple[str, str]:
    """Return an event's actor and verified client."""
    if principal is None or principal.name == ANONYMOUS.name:
        return "", ""
    actor = principal.user_name or principal.name
    # Standalone keys may share a name, as they do during a rotation.
    is_standalone_key = not (principal.is_user or principal.user_name)
    if key_hash := principal.account if is_standalone_key else principal.api_key_hash:
        return actor, f"api-key:{key_hash[:FINGERPRINT_LENGTH]}"
    return actor, principal.client_name


def is_audited(context: OperationContext) -> bool:
    """Return whether the caller's requests are recorded.

    A guest may authenticate its callers although the owner process does not.
    """
    if (is_enabled := context.settings.audit_enabled) is not None:
        return is_enabled
    return context.caller.principal is not None or context.settings.mcp_requires_auth


def _to_nanoseconds(field: str, text: str | None, now: float) -> int | None:
    if text is None:
        return None
    seconds = float(text) if _UNIX_TIME.fullmatch(text) else parse_time(text, now)
    if seconds is None:
        raise Invalid(
            f"{field} should be a time such as 2026-03-01T14:30:00Z, a Unix time in seconds, or an "
            f"age such as 10m, and is {text!r}"
        )
    return min(int(max(seconds, 0) * 1e9), _MAX_NANOSECONDS)


def _parse_cursor(cursor: str) -> AuditPosition:
    if not (parts := _CURSOR.fullmatch(cursor)) or int(parts[1]) > _MAX_NANOSECONDS:
        raise Invalid("cursor should be the nextCursor of an earlier response")
    return AuditPosition(*map(int, parts.groups()))


def _to_view(position: AuditPosition, event: AuditEvent) -> AuditEventView:
    kind, _, name = event.action.partition(".")
    return AuditEventView(
        ts=position.at,
        actor=event.actor or None,
        action=event.action,
        operation=None if kind == "auth" else name,
        resource="/".join(filter(None, (event.collection, event.key))) or None,
        collection=event.collection or None,
        key=event.key or None,
        hits=unpack_hits(event.hits) or None,
        result="fail" if event.error else "ok",
        error=event.error or None,
        transport=event.transport or None,
        client=event.client or None,
        ip=event.address or None,
        user_agent=event.user_agent or None,
        detail=event.detail or None,
    )
