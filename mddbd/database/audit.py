"""Recording operations in the audit log, at the one point that every call passes.

An event is built from the names of a request's and a result's fields, so a new operation needs no
code here. Only the fields listed below are read, which keeps text, queries and secrets out.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import orjson
from pydantic.alias_generators import to_camel

from mddbd.operations.audit import FINGERPRINT_LENGTH, identify, is_audited, list_audit_events
from mddbd.operations.auth.login import ensure_admin
from mddbd.operations.base import Caller, Operation, OperationContext, RequestT, ResultT
from mddbd.operations.registry import OPERATIONS, feature_of
from mddbd.outbound import key_from_url
from storage.audit import REFUSAL_CODES, AuditEvent, pack_hits
from storage.auth import api_keys, users
from storage.changelog import LogTruncated
from storage.concurrency import batched
from storage.errors import Failure
from storage.links.embeds import EMBEDDED_READS

_INTERNAL_TRANSPORTS = ("endpoint", "start-up")
_ONLY_IF_REFUSED = frozenset(
    {
        *("allow_anonymous", "require_sign_in", "inspect_server", "get_health", "wait_for_folders"),
        "read_attachment_part",  # It continues a recorded `get_attachment`.
    }
)
_POLLED = frozenset(
    {"get_stats", "vector_stats", "get_health_causes", "get_backup_schedule", "list_proposals"}
)
"""Dashboards repeat these. A success that shows no document is recorded once an hour."""
_ACTIONS = {
    "login": "auth.login",
    "logout": "auth.logout",
    "export_documents": "read.export_documents",
    "update_proposal": "propose.update_proposal",
}

_SEARCH_FIELDS = frozenset({"query", "q", "pattern", "filter"})
_REQUEST_LISTS = ("documents", "texts", "contents", "removed")
_RESULT_LISTS = (
    *("results", "documents", "rewritten", "tasks", "deleted", "messages"),
    *("exact_groups", "similar_groups", "proposals", "points"),
)
"""The fields that may list keys, objects that have a key, or groups of such objects."""

_OPTION_FIELDS = (
    *("read", "write", "propose", "admin", "read_only", "accounts", "purge", "dry_run"),
    *("source_collection", "target_collections"),
)
_NAME_FIELDS = (
    *("username", "group", "group_name", "members", "name", "from", "kept", "collections"),
    *("id", "session_id", "new_key", "expires_at", "client_name", "client_id", "scope"),
    *("interval_seconds", "keep"),
)
"""These are recorded only after a success, since a mistyped name may be a secret."""

_WRITE_RESULT_FIELDS = ("failed", "proposal")

_MAX_COLLECTION_LENGTH = 256
_MAX_KEY_LENGTH = 1024
_MAX_LIST_LENGTH = 2000
"""The most characters of hits or of detail in one event."""
_CHANGES_PER_READ = 1000

_URL_SECRETS = re.compile(r"(?<=://)[^/?#]*@|[?#].*", re.S)

_Fields = Mapping[str, Any]
_Ref = tuple[str, str]
"""A collection and a key."""


class _Policy(NamedTuple):
    """How an operation is recorded."""

    action: str
    kind: str
    collection: str | None
    """The operation's own collection, if its request cannot name one."""
    detail_fields: tuple[str, ...]
    is_polled: bool

    @property
    def is_administrative(self) -> bool:
        """Whether it is recorded even without authentication, and saved before the response."""
        return self.kind == "account" or self.action == "backup.restore_backup"


async def perform_audited(
    operation: Operation[RequestT, ResultT], request: RequestT, context: OperationContext
) -> ResultT:
    """Perform an operation, and record it whether it succeeds, fails or is interrupted."""
    if context.caller.transport in _INTERNAL_TRANSPORTS:
        if operation.name == ensure_admin.name:
            return await _perform_at_startup(operation, request, context)
        return await operation.perform(request, context)
    policy = _policy_of(operation.name)
    if not (is_audited(context) or policy.is_administrative):
        return await operation.perform(request, context)
    # The collection and the key of a query of the log are filters, and nothing reads them.
    fields = {} if operation.name == list_audit_events.name else vars(request)
    embedded: list[_Ref] = []
    token = EMBEDDED_READS.set(embedded)
    try:
        result = await operation.perform(request, context)
    except BaseException as error:
        code = _error_code(error)
        if code in REFUSAL_CODES or operation.name not in _ONLY_IF_REFUSED:
            await _record_failure(policy, fields, code, context)
        raise
    finally:
        EMBEDDED_READS.reset(token)
    if operation.name not in _ONLY_IF_REFUSED:
        await _record_success(policy, fields, vars(result), context, embedded)
    return result


async def _perform_at_startup(
    operation: Operation[RequestT, ResultT], request: RequestT, context: OperationContext
) -> ResultT:
    """Perform an operation that runs at every start, and record it only if it changed accounts."""
    version = context.store.accounts.version
    result = await operation.perform(request, context)
    if context.store.accounts.version != version:
        context = context.for_caller(Caller("start-up", context.caller.mode))
        await _record_success(_policy_of(operation.name), vars(request), vars(result), context)
    return result


@cache
def _policy_of(name: str) -> _Policy:
    operation = OPERATIONS[name]
    fields, feature = operation.request_type.model_fields, feature_of(name)
    if feature == "auth" and operation.writes:
        kind = "account"
    elif feature == "backup" and (operation.writes or name == "download_backup"):
        kind = "backup"
    elif operation.writes:
        kind = "write"
    else:
        kind = "read" if _SEARCH_FIELDS.isdisjoint(fields) else "search"
    action = _ACTIONS.get(name, f"{kind}.{name}")
    detail_fields: tuple[str, ...] = (*_NAME_FIELDS, *_OPTION_FIELDS)
    if kind not in ("account", "backup"):
        detail_fields = tuple(field for field in detail_fields if field in fields)
        if operation.writes:  # A document's ID repeats its key, unlike a job's or a webhook's.
            detail_fields += _WRITE_RESULT_FIELDS + (() if "key" in fields else ("id",))
    collection = getattr(operation.request_type, "collection", None)
    return _Policy(action, action.partition(".")[0], collection, detail_fields, name in _POLLED)


async def _record_success(
    policy: _Policy,
    request: _Fields,
    result: _Fields,
    context: OperationContext,
    embedded: Sequence[_Ref] = (),
) -> None:
    log, identity = context.store.audit, _identify(context.caller)
    if policy.action == "auth.login":
        log.record(AuditEvent(policy.action, result["username"], *identity[1:]))
        return
    detail = _describe(policy, request, result) if policy.detail_fields else ""
    if result.get("status") == "proposed":
        policy = policy._replace(action=policy.action.replace("write.", "propose."), kind="propose")
    collection = request.get("collection") or policy.collection or ""
    refs: list[_Ref] = []
    if policy.kind == "write" and isinstance(result.get("change_set"), int):
        refs = await _changed_refs(result["change_set"], context)
    if not refs and policy.kind not in ("account", "backup"):  # There, `key` is a secret.
        refs = _named_refs(collection, request, result)
    if embedded:
        refs = list(dict.fromkeys([*refs, *embedded]))
    shared = (policy.action, *identity, "", detail)
    if not refs:
        record = log.record_hourly if policy.is_polled else log.record
        record(AuditEvent(*shared, _clean(collection, _MAX_COLLECTION_LENGTH)))
    elif policy.kind == "search":
        for name, hits in _group_hits(refs):
            log.record(AuditEvent(*shared, name, "", hits))
    else:
        for name, key in refs:
            name, key = _clean(name, _MAX_COLLECTION_LENGTH), _clean(key, _MAX_KEY_LENGTH)
            log.record(AuditEvent(*shared, name, key))
    if policy.is_administrative:
        with suppress(Failure):  # The change is committed, and the event stays in the buffer.
            await log.flush()


async def _record_failure(
    policy: _Policy, request: _Fields, code: str, context: OperationContext
) -> None:
    actor, *client = _identify(context.caller)
    if policy.action == "auth.login" and code != "interrupted":
        with suppress(Failure):  # An unknown name may be a password in the wrong box.
            user = await users.find_user(context.store.reader, request["username"])
            actor = user.name if user else ""
    options = {name: request.get(name) for name in _OPTION_FIELDS}
    collection = request.get("collection") or policy.collection or ""
    key = _requested_key(request) if collection and policy.kind != "account" else ""
    event = AuditEvent(policy.action, actor, *client)._replace(
        error=code,
        detail=_format_detail(options),
        collection=_clean(collection, _MAX_COLLECTION_LENGTH),
        key=_clean(key, _MAX_KEY_LENGTH),
    )
    context.store.audit.record(event)


def _error_code(error: BaseException) -> str:
    if isinstance(error, Failure):
        return error.code
    return "internal" if isinstance(error, Exception) else "interrupted"


def _identify(caller: Caller) -> tuple[str, str, str, str, str]:
    """Return an event's actor, client, user agent, address and transport."""
    return *identify(caller.principal), caller.client or "", caller.address, caller.transport


def _requested_key(request: _Fields) -> str:
    """Return a request's key. A page's URL may stand for one, and loses what may be a secret."""
    key: str = request.get("key") or ""
    return _URL_SECRETS.sub("", key[:_MAX_KEY_LENGTH]) if "://" in key else key


def _named_refs(collection: str, request: _Fields, result: _Fields) -> list[_Ref]:
    """Return the documents that a call concerned. A result has the key that a name resolved to."""
    refs = []
    key = result.get("key") or _requested_key(request)
    if key and (own := result.get("collection") or collection):
        refs += [(own, name) for name in (result.get("old_key"), key) if name]
    for fields, names in ((request, _REQUEST_LISTS), (result, _RESULT_LISTS)):
        for name in names:
            if name in fields and isinstance(items := fields[name], list | dict):
                refs += _listed_refs(collection, items)
    return refs if len(refs) < 2 else list(dict.fromkeys(refs))


def _listed_refs(collection: str, items: list[Any] | dict[str, Any]) -> Iterator[_Ref]:
    for item in items:
        if isinstance(item, str):
            fields: _Fields = {"key": item}
        else:
            fields = getattr(item, "__dict__", {})
        if "code" in fields:  # This part failed, and its key is only what was asked for.
            continue
        if members := fields.get("documents"):
            # A proposed document shows stored text only in its diff.
            shown = [member for member in members if getattr(member, "diff", True)]
            yield from _listed_refs(collection, shown)
        if document := fields.get("document"):
            fields = vars(document)
        key = fields.get("key")
        if key == "" and fields.get("url"):
            key = key_from_url(fields["url"])
        if key and (own := fields.get("collection") or collection):
            yield own, key


async def _changed_refs(change_set: int, context: OperationContext) -> list[_Ref]:
    """Return every document of a change set, of which a result lists only the first few."""
    log, refs = context.store.log, list[_Ref]()
    with suppress(Failure, LogTruncated):  # The write is committed, so it must not fail now.
        positions, _ = await log.change_set_at(change_set)
        for after in range(positions.start - 1, positions.stop - 1, _CHANGES_PER_READ):
            for change in await log.read(after, min(_CHANGES_PER_READ, positions[-1] - after)):
                keys = filter(None, (change.old_key, change.key))
                refs += [(change.collection, key) for key in keys]
    return list(dict.fromkeys(refs))


def _group_hits(refs: list[_Ref]) -> Iterator[tuple[str, str]]:
    """Yield each collection with its packed keys, in several parts if they are many."""
    keys_by_collection: dict[str, list[str]] = {}
    for collection, key in refs:
        keys_by_collection.setdefault(collection, []).append(key)
    for collection, keys in keys_by_collection.items():
        if len(hits := pack_hits(keys)) <= _MAX_LIST_LENGTH:
            yield collection, hits
        else:
            for part in batched(keys, lambda key: len(key) + 1, _MAX_LIST_LENGTH):
                yield collection, pack_hits(part)


def _describe(policy: _Policy, request: _Fields, result: _Fields) -> str:
    """Describe what a successful call applied to, other than documents."""
    values = {name: result.get(name, request.get(name)) for name in policy.detail_fields}
    if policy.kind == "account":
        key_hash = result.get("fingerprint") or result.get("key_hash") or request.get("key_hash")
        if given := request.get("key"):  # A key or its fingerprint.
            key_hash = given if len(given) == FINGERPRINT_LENGTH else api_keys.hash_secret(given)
        values["fingerprint"] = key_hash and key_hash[:FINGERPRINT_LENGTH]
    return _format_detail(values)


def _format_detail(values: _Fields) -> str:
    """Format values as `name=JSON`, so that no value can pass for another pair."""
    pairs = (
        f"{to_camel(name)}={orjson.dumps(value, default=str).decode()}"
        for name, value in values.items()
        if value or value == [] or (name, value) == ("interval_seconds", 0)
    )
    return " ".join(pairs)[:_MAX_LIST_LENGTH]


def _clean(text: str, max_length: int) -> str:
    """Truncate text, and escape lone surrogates, since no batch with one could be saved."""
    text = text[:max_length]
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
