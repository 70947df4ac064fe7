"""Which route is which operation.

The routes of users, groups, grants and keys.

The routes of backups.

The routes that fill, export, describe and govern a collection.

The routes of events and webhooks.

The routes of jobs.

The routes of search by meaning.

The routes of memory.

The routes by which a process describes itself.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import hdrs, web
from pydantic import TypeAdapter

from config.settings import Settings
from mcp_endpoint import Limit
from mddbd.http.errors import json_response
from mddbd.operations import (
    backup,
    changes,
    collections,
    dictionaries,
    fulltext,
    jobs,
    links,
    memory,
    status,
    webhooks,
)
from mddbd.operations.arguments import CAMEL_CASE, Schema, from_camel_case, input_schema
from mddbd.operations.auth import api_keys, login, users
from mddbd.operations.auth.login import inspect_server, require_sign_in
from mddbd.operations.backup import CreateBackup
from mddbd.operations.base import EmptyRequest, Result
from mddbd.operations.changes import FollowEvents, follow_events
from mddbd.operations.documents import aggregates, edit, history, listings, read, write
from mddbd.operations.fields import DocumentView
from mddbd.operations.semantic import embeddings, hybrid, search, similarity
from mddbd.operations.semantic.embeddings import get_model
from mddbd.operations.status import get_client_configs, get_health
from mddbd.operations.transfer import export, imports, upload
from mddbd.rest import openapi, parsing, streams
from mddbd.rest.parsing import with_parameters
from mddbd.rest.route import JSON, Call, Route, as_array, as_object, page
from mddbd.rest.status import (
    Configuration,
    configuration_response,
    endpoints,
    health_response,
    mcp_clients,
    metrics_response,
    or_unhealthy,
    system_info,
)
from storage.errors import Forbidden

MAX_LOGIN_BYTES = 16 * 1024
"""Anyone may send a login. This fits the longest name and password, escaped."""


class Token(Result):
    token: str
    expires_at: int


async def _read_login(http: web.Request, settings: Settings) -> login.Login:
    most = Limit(MAX_LOGIN_BYTES)
    read = parsing.reader(login.Login, settings, takes_a_url=False, max_bytes=most)
    return await read(http, settings)


async def _as_token(user: login.SignedIn, call: Call[login.Login]) -> web.Response:
    # Imported late: PyJWT may load `cryptography`, and most servers have no users.
    from mddbd.http import jwt

    token = jwt.issue(user, call.settings)
    return await as_object(Token(token=token.text, expires_at=token.expires_at), call)


_OF_USERS: tuple[Route[Any, Any], ...] = (
    Route("POST", "/v1/auth/login", login.login, _as_token, read=_read_login, gives={JSON: Token}),
    Route("GET", "/v1/auth/me", login.get_me),
    Route("POST", "/v1/auth/password", login.change_password),
    Route("POST", "/v1/auth/api-key", api_keys.create_api_key),
    Route("GET", "/v1/auth/api-keys", api_keys.list_api_keys),
    Route("DELETE", "/v1/auth/api-keys/{keyHash}", api_keys.delete_api_key),
    Route("POST", "/v1/auth/register", users.register),
    Route("GET", "/v1/auth/users", users.list_users),
    Route("DELETE", "/v1/auth/users/{username}", users.delete_user),
    Route("POST", "/v1/auth/permissions", users.grant_to_user),
    Route(
        "GET",
        "/v1/auth/permissions",
        users.list_user_grants,
        as_array("permissions"),
        gives={JSON: list[users.GrantView]},
    ),
    Route("POST", "/v1/auth/groups", users.create_group, status=201),
    Route("GET", "/v1/auth/groups", users.list_groups),
    Route("GET", "/v1/auth/groups/{name}", users.get_group),
    Route("PUT", "/v1/auth/groups/{name}", users.update_group),
    Route("DELETE", "/v1/auth/groups/{name}", users.delete_group),
    Route("POST", "/v1/auth/group-permissions", users.grant_to_group),
    Route("GET", "/v1/auth/group-permissions", users.list_group_grants),
)

AUTH_ROUTES: tuple[Route[Any, Any], ...] = (
    *(replace(route, switch="auth_enabled") for route in _OF_USERS),
    Route("POST", "/v1/mcp/keys", api_keys.create_key),
    Route("GET", "/v1/mcp/keys", api_keys.list_own_keys),
    Route("DELETE", "/v1/mcp/keys", api_keys.delete_key),
    Route("POST", "/v1/mcp/keys/disable", api_keys.disable_key),
)


async def _read(http: web.Request, settings: Settings) -> CreateBackup:
    """MDDB takes the name in the URL by any method, and needs no body."""
    if http.method == hdrs.METH_GET and _may_be_from_a_page(http):
        raise Forbidden("a web page on another site may not make a backup: use POST /v1/backup")
    return await parsing.read_optional(CreateBackup, http, settings)


def _may_be_from_a_page(http: web.Request) -> bool:
    """An image or a link sends no `Origin`, by which the browser guard would know it."""
    if hdrs.ORIGIN in http.headers:
        return False
    if site := http.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Browsers send that header only to loopback and over TLS. Every one of them says "Gecko".
    return hdrs.REFERER in http.headers or "Gecko" in http.headers.get(hdrs.USER_AGENT, "")


BACKUP_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("POST", "/v1/backup", backup.create_backup, read=_read, takes={JSON: CreateBackup}),
    Route(
        "GET",
        "/v1/backup",
        backup.create_backup,
        read=_read,
        own_summary="Do as POST does, for MDDB's clients. A browser on another site is refused.",
    ),
    Route("GET", "/v1/backups", backup.list_backups),
    Route("POST", "/v1/restore", backup.restore_backup),
)


_BYTES = {"type": "string", "format": "binary"}


async def _as_one_or_many(result: upload.Uploads, call: Call[upload.UploadFiles]) -> web.Response:
    is_one = len(call.request.files) == 1
    return await as_object(result.results[0] if is_one and result.results else result, call)


def _upload_form() -> Schema:
    form = input_schema(upload.UploadFiles)
    form["properties"]["files"]["items"] = _BYTES
    fields = {CAMEL_CASE.spell(name): each for name, each in form["properties"].items()}
    return form | {"properties": fields}


COLLECTION_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("GET", "/v1/doc-meta", read.get_document_meta),
    Route("GET", "/v1/checksum", read.get_checksum),
    Route("POST", "/v1/ingest", imports.ingest_documents),
    Route(
        "POST",
        "/v1/upload",
        upload.upload_files,
        _as_one_or_many,
        read=parsing.read_upload,
        takes={parsing.MEDIA_TYPE: _upload_form()},
        gives={JSON: upload.Uploaded | upload.Uploads},
    ),
    Route("POST", "/v1/import-url", upload.import_url),
    Route(
        "POST",
        "/v1/export",
        export.export_documents,
        streams.stream_export,
        gives={
            streams.MEDIA_TYPES["ndjson"]: DocumentView,
            streams.MEDIA_TYPES["zip"]: _BYTES,
        },
    ),
    Route("POST", "/v1/truncate", collections.truncate_revisions),
    Route("GET", "/v1/collection-config", collections.get_collection_config),
    Route("PUT", "/v1/collection-config", collections.set_collection_config),
    Route("DELETE", "/v1/collection-config", collections.delete_collection_config),
    Route("GET", "/v1/collection-configs", collections.list_collection_configs),
    Route("POST", "/v1/schema/set", collections.set_schema),
    Route("POST", "/v1/schema/get", collections.get_schema),
    Route("POST", "/v1/schema/delete", collections.delete_schema),
    Route(
        "GET",
        "/v1/schema/list",
        collections.list_schemas,
        read=partial(parsing.read_optional, collections.ListSetups),
    ),
    Route("POST", "/v1/validate", collections.validate_document),
)


async def _read_beside_the_key(http: web.Request, settings: Settings) -> FollowEvents:
    """The MCP port takes a key in the URL."""
    parameters = [(name, text) for name, text in http.query.items() if name != "api_key"]
    return from_camel_case(FollowEvents, with_parameters({}, parameters, FollowEvents))


_EVENTS = Route(
    "GET",
    "/v1/events",
    follow_events,
    streams.stream_events,
    gives={streams.MEDIA_TYPE: str},
)

EVENTS_ON_THE_MCP_PORT = replace(_EVENTS, path="/events", read=_read_beside_the_key)

EVENT_ROUTES: tuple[Route[Any, Any], ...] = (
    _EVENTS,
    Route("POST", "/v1/webhooks", webhooks.register_webhook),
    Route(
        "GET",
        "/v1/webhooks",
        webhooks.list_webhooks,
        as_array("webhooks"),
        gives={JSON: list[webhooks.WebhookView]},
    ),
    Route("POST", "/v1/webhooks/delete", webhooks.delete_webhook),
)


JOB_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("POST", "/v1/bulk-ingest-job", jobs.submit_job, status=202),
    Route("GET", "/v1/bulk-ingest-job/{id}", jobs.get_job),
    Route("DELETE", "/v1/bulk-ingest-job/{id}", jobs.cancel_job),
    Route("GET", "/v1/bulk-ingest-jobs", jobs.list_jobs),
)


_CONFIGS = "/v1/embedding-configs"


async def _as_nothing(_: object, call: Call[Any]) -> web.Response:
    return web.Response()


MEANING_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("POST", "/v1/vector-search", search.vector_search),
    Route("POST", "/v1/hybrid-search", hybrid.hybrid_search),
    Route("POST", "/v1/cross-search", search.cross_search),
    Route("POST", "/v1/classify", similarity.classify),
    Route("POST", "/v1/find-duplicates", similarity.find_duplicates),
    Route("POST", "/v1/vector-reindex", embeddings.vector_reindex),
    Route("GET", "/v1/vector-stats", embeddings.vector_stats),
    Route("GET", _CONFIGS, embeddings.list_embedding_configs),
    Route("POST", _CONFIGS, embeddings.create_embedding_config, status=201),
    Route("POST", f"{_CONFIGS}/set-default", embeddings.set_default_embedding_config),
    Route("GET", f"{_CONFIGS}/{{id}}", embeddings.get_embedding_config),
    Route("PUT", f"{_CONFIGS}/{{id}}", embeddings.update_embedding_config),
    Route(
        "DELETE",
        f"{_CONFIGS}/{{id}}",
        embeddings.delete_embedding_config,
        _as_nothing,
        204,
        gives={},
    ),
)


MEMORY_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("POST", "/v1/memory/session", memory.start_memory_session),
    Route("POST", "/v1/memory/message", memory.add_memory_message),
    Route("POST", "/v1/memory/recall", memory.recall_memory),
    Route("POST", "/v1/memory/summarize", memory.summarize_memory_session),
    Route("POST", "/v1/memory/sessions", memory.list_memory_sessions),
    Route("POST", "/v1/memory/history", memory.get_memory_history),
)


async def _unread(http: web.Request, settings: Settings) -> EmptyRequest:
    """No cap or rate limit holds these routes back, so they neither await nor keep a body."""
    return EmptyRequest()


SERVICE_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("GET", "/health", get_health, health_response, read=_unread, around=or_unhealthy),
    Route("GET", "/v1/health", get_health, health_response, read=_unread, around=or_unhealthy),
    Route(
        "GET",
        "/v1/config",
        get_model,
        configuration_response,
        own_summary="Show the settings of this process, and the revisions of MCP that it serves.",
        gives={JSON: Configuration},
    ),
    page("/v1/endpoints", require_sign_in, endpoints),
    page("/v1/system/info", inspect_server, system_info),
    page("/v1/mcp/clients", inspect_server, mcp_clients),
    Route("GET", "/v1/mcp/client-configs", get_client_configs),
    Route(
        "GET",
        "/metrics",
        inspect_server,
        metrics_response,
        read=_unread,
        switch="metrics",
        opened_by="metrics_public",
        own_summary="Give the metrics of this process and of the database, for Prometheus.",
        gives={"text/plain": str},
    ),
    Route(
        "GET",
        "/v1/openapi.json",
        require_sign_in,
        openapi.respond,
        own_summary="Describe the routes that this process serves, in OpenAPI 3.1.",
        gives={JSON: {"type": "object"}},
    ),
)


_DOCUMENTS = TypeAdapter(list[DocumentView])


async def _as_documents(result: listings.Documents, call: Call[Any]) -> web.Response:
    body = _DOCUMENTS.dump_json(result.documents, by_alias=True, exclude_none=True)
    response = json_response(body)
    response.headers["X-Total-Count"] = str(result.total)
    if result.hint:
        response.headers["X-Hint"] = result.hint.encode("unicode_escape").decode()
    return response


ROUTES: tuple[Route[Any, Any], ...] = (
    Route("GET", "/v1/stats", status.get_stats),
    Route("POST", "/v1/get", read.get_document),
    Route(
        "POST",
        "/v1/search",
        listings.search_documents,
        _as_documents,
        gives={JSON: list[DocumentView]},
    ),
    Route("GET", "/v1/browse", listings.browse),
    Route("POST", "/v1/render", read.render),
    Route("POST", "/v1/fts", fulltext.full_text_search),
    Route("GET", "/v1/autocomplete", fulltext.autocomplete),
    Route("POST", "/v1/aggregate", aggregates.aggregate),
    Route("GET", "/v1/meta-keys", aggregates.get_meta_keys),
    Route("POST", "/v1/add", write.add_document),
    Route("PATCH", "/v1/update", write.update_document),
    Route("POST", "/v1/edit", edit.edit_document),
    Route("POST", "/v1/move", links.move_document),
    Route("GET", "/v1/links", links.get_links),
    Route("POST", "/v1/revisions", history.list_revisions),
    Route("POST", "/v1/revisions/restore", history.restore_revision),
    Route("GET", "/v1/changes", changes.list_changes),
    Route("POST", "/v1/set-ttl", write.set_ttl),
    Route("POST", "/v1/delete", write.delete_document),
    Route("POST", "/v1/add-batch", write.add_batch),
    Route("POST", "/v1/delete-batch", write.delete_batch),
    Route("POST", "/v1/delete-collection", collections.delete_collection),
    Route("GET", "/v1/synonyms", dictionaries.list_synonyms),
    Route("POST", "/v1/synonyms", dictionaries.add_synonym),
    Route("DELETE", "/v1/synonyms", dictionaries.delete_synonym),
    Route("GET", "/v1/stopwords", dictionaries.list_stopwords),
    Route("POST", "/v1/stopwords", dictionaries.add_stopwords),
    Route("DELETE", "/v1/stopwords", dictionaries.delete_stopwords),
    Route("GET", "/v1/fts-languages", fulltext.fts_languages),
    Route(
        "POST",
        "/v1/fts-reindex",
        fulltext.fts_reindex,
        read=partial(parsing.read_optional, fulltext.Reindex),
        takes={JSON: fulltext.Reindex},
    ),
    *MEANING_ROUTES,
    *COLLECTION_ROUTES,
    *JOB_ROUTES,
    *MEMORY_ROUTES,
    *EVENT_ROUTES,
    *BACKUP_ROUTES,
    *SERVICE_ROUTES,
    *AUTH_ROUTES,
)
