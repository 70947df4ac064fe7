"""Which route is which operation."""

from functools import partial
from typing import Any

from aiohttp import web
from pydantic import TypeAdapter

from mddbd.http_errors import json_response
from mddbd.operations.collections import deleting
from mddbd.operations.documents import (
    batches,
    browsing,
    editing,
    history,
    links,
    listing,
    moving,
    reading,
    rendering,
    writing,
)
from mddbd.operations.events import changes
from mddbd.operations.search import aggregation, dictionaries, text_index, text_search
from mddbd.operations.server import status
from mddbd.operations.views import DocumentView
from mddbd.rest.requests import json_body
from mddbd.rest.route import JSON, Call, Route
from mddbd.rest.routes.access import AUTH_ROUTES
from mddbd.rest.routes.backups import BACKUP_ROUTES
from mddbd.rest.routes.collections import COLLECTION_ROUTES
from mddbd.rest.routes.events import EVENT_ROUTES
from mddbd.rest.routes.jobs import JOB_ROUTES
from mddbd.rest.routes.meaning import MEANING_ROUTES
from mddbd.rest.routes.memory import MEMORY_ROUTES
from mddbd.rest.routes.service import SERVICE_ROUTES

_DOCUMENTS = TypeAdapter(list[DocumentView])


async def _as_documents(result: listing.Documents, call: Call[Any]) -> web.Response:
    body = _DOCUMENTS.dump_json(result.documents, by_alias=True, exclude_none=True)
    response = json_response(body)
    response.headers["X-Total-Count"] = str(result.total)
    if result.hint:
        response.headers["X-Hint"] = result.hint.encode("unicode_escape").decode()
    return response


ROUTES: tuple[Route[Any, Any], ...] = (
    Route("GET", "/v1/stats", status.get_stats),
    Route("POST", "/v1/get", reading.get_document),
    Route(
        "POST",
        "/v1/search",
        listing.search_documents,
        _as_documents,
        gives={JSON: list[DocumentView]},
    ),
    Route("GET", "/v1/browse", browsing.browse),
    Route("POST", "/v1/render", rendering.render),
    Route("POST", "/v1/fts", text_search.full_text_search),
    Route("GET", "/v1/autocomplete", text_index.autocomplete),
    Route("POST", "/v1/aggregate", aggregation.aggregate),
    Route("GET", "/v1/meta-keys", aggregation.get_meta_keys),
    Route("POST", "/v1/add", writing.add_document),
    Route("PATCH", "/v1/update", writing.update_document),
    Route("POST", "/v1/edit", editing.edit_document),
    Route("POST", "/v1/move", moving.move_document),
    Route("GET", "/v1/links", links.get_links),
    Route("POST", "/v1/revisions", history.list_revisions),
    Route("POST", "/v1/revisions/restore", history.restore_revision),
    Route("GET", "/v1/changes", changes.list_changes),
    Route("POST", "/v1/set-ttl", writing.set_ttl),
    Route("POST", "/v1/delete", writing.delete_document),
    Route("POST", "/v1/add-batch", batches.add_batch),
    Route("POST", "/v1/delete-batch", batches.delete_batch),
    Route("POST", "/v1/delete-collection", deleting.delete_collection),
    Route("GET", "/v1/synonyms", dictionaries.list_synonyms),
    Route("POST", "/v1/synonyms", dictionaries.add_synonym),
    Route("DELETE", "/v1/synonyms", dictionaries.delete_synonym),
    Route("GET", "/v1/stopwords", dictionaries.list_stopwords),
    Route("POST", "/v1/stopwords", dictionaries.add_stopwords),
    Route("DELETE", "/v1/stopwords", dictionaries.delete_stopwords),
    Route("GET", "/v1/fts-languages", text_index.fts_languages),
    Route(
        "POST",
        "/v1/fts-reindex",
        text_index.fts_reindex,
        read=partial(json_body.read_optional, text_index.Reindex),
        takes={JSON: text_index.Reindex},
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
