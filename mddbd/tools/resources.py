"""MCP resources: documents, searches and server status by URI, and completion of their parts."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from mcp_endpoint import (
    Context,
    InternalError,
    InvalidParams,
    Resource,
    ResourceNotFound,
    ResourceTemplate,
)
from mddbd.operations.base import EmptyRequest
from mddbd.operations.documents.listings import ListKeys, list_collection_names, list_keys
from mddbd.operations.documents.read import GetDocument, get_document
from mddbd.operations.status import get_health
from mddbd.tools.collections import GET_STATS
from mddbd.tools.documents.listings import SEARCH_DOCUMENTS
from mddbd.tools.fulltext import FULL_TEXT_SEARCH
from mddbd.tools.runner import ToolRunner
from storage.documents import DocumentRef
from storage.errors import Failure, Forbidden, Invalid, NotFound, TooLarge

_DOCUMENT_SCHEME = "mddb://"
_SEARCH_SCHEME = "mddb-search://"
_JSON = "application/json"

_COMPLETION_LIMIT = 101
"""One more than MCP sends, so that the endpoint can tell the client that there are more."""


class ResourceTopic(NamedTuple):
    """The pub/sub topic of a resource. A field that is None matches any value."""

    collection: str | None = None
    key: str | None = None
    lang: str | None = None


def affected_topics(changed: DocumentRef) -> list[Hashable]:
    """Return every topic that matches the document, from the whole database to the document."""
    return [ResourceTopic(*changed[:parts]) for parts in range(len(changed) + 1)]


@dataclass(frozen=True, slots=True)
class Completer:
    """Completes collection names and keys. It is best-effort: a failure gives no completions."""

    _runner: ToolRunner

    async def complete_collection(
        self, prefix: str, arguments: Mapping[str, str], context: Context
    ) -> Sequence[str]:
        caller = self._runner.caller(context)
        try:
            listing = await self._runner.database.call(
                list_collection_names, EmptyRequest(), caller
            )
        except Failure:
            return []
        return [name for name in listing.names if name.casefold().startswith(prefix.casefold())]

    async def complete_key(
        self, prefix: str, arguments: Mapping[str, str], context: Context
    ) -> Sequence[str]:
        collection = arguments.get("collection") or None
        request = ListKeys(collection=collection, key_prefix=prefix, limit=_COMPLETION_LIMIT)
        caller = self._runner.caller(context)
        try:
            return (await self._runner.database.call(list_keys, request, caller)).names
        except Failure:
            return []


def build_resources(runner: ToolRunner, *, live: bool) -> list[Resource]:
    """Build the fixed resources. With `live`, a client may subscribe to `stats`."""

    async def read_health(context: Context) -> str:
        with _as_protocol_errors():
            health = await runner.database.call(get_health, EmptyRequest(), runner.caller(context))
        return health.with_local_workers().model_dump_json(exclude_none=True)

    async def read_stats(context: Context) -> str:
        with _as_protocol_errors():
            return (await runner.call(GET_STATS, {}, context)).decode()

    return [
        Resource(
            uri=f"{_DOCUMENT_SCHEME}{name}",
            aliases=[f"{_DOCUMENT_SCHEME}/{name}"],
            name=name,
            description=description,
            mime_type=_JSON,
            handler=handler,
            topic=ResourceTopic() if live and handler is read_stats else None,
        )
        for name, description, handler in (
            ("health", "Whether the database is reachable, and accepts writes.", read_health),
            ("stats", "The collections, with how many documents each holds.", read_stats),
        )
    ]


def collection_resource(name: str, runner: ToolRunner) -> Resource:
    """Build the resource that lists a collection's documents."""
    uri = _SEARCH_SCHEME + quote(name, safe="")
    return Resource(
        uri=uri,
        name=name,
        description="The documents of this collection.",
        mime_type=_JSON,
        handler=partial(_read_search, runner, uri),
        topic=ResourceTopic(name),
    )


def build_templates(runner: ToolRunner, *, live: bool) -> list[ResourceTemplate]:
    """Build the URI templates for documents and searches. With `live`, clients may subscribe."""

    async def read_document(uri: str, context: Context) -> str:
        with _as_protocol_errors():
            request = _parse_document_uri(uri)
            document = await runner.database.call(get_document, request, runner.caller(context))
        return document.content_md or ""

    completer = Completer(runner)
    return [
        ResourceTemplate(
            uri_template=_DOCUMENT_SCHEME + "{collection}/{key}?lang={lang}",
            name="document",
            description="A document's whole text. lang is needed only if it has translations.",
            mime_type="text/markdown",
            matches=lambda uri: uri.startswith(_DOCUMENT_SCHEME),
            handler=read_document,
            topic_of=_document_topic if live else None,
            completions={
                "collection": completer.complete_collection,
                "key": completer.complete_key,
            },
        ),
        ResourceTemplate(
            uri_template=_SEARCH_SCHEME + "{collection}?q={query}",
            name="search",
            description=(
                "The best matches for q or, without it, a list of documents. It also takes "
                "meta.NAME=value, limit, offset and, without q, sort."
            ),
            mime_type=_JSON,
            matches=lambda uri: uri.startswith(_SEARCH_SCHEME),
            handler=partial(_read_search, runner),
            topic_of=_search_topic if live else None,
            completions={"collection": completer.complete_collection},
        ),
    ]


async def _read_search(runner: ToolRunner, uri: str, context: Context) -> str:
    with _as_protocol_errors():
        arguments = _parse_search_uri(uri)
        if "query" in arguments:
            return (await runner.call(FULL_TEXT_SEARCH, arguments, context)).decode()
        return (await runner.call(SEARCH_DOCUMENTS, arguments, context)).decode()


async def _document_topic(uri: str, context: Context) -> Hashable | None:
    """Return a document's topic. Subscribers to a missing one are notified when it is added."""
    with suppress(Failure):
        ref = _parse_document_uri(uri).ref
        ref.check()
        return ResourceTopic(*ref)
    return None


async def _search_topic(uri: str, context: Context) -> Hashable | None:
    with suppress(Failure):
        return ResourceTopic(_parse_search_uri(uri)["collection"] or None)
    return None


def _parse_document_uri(uri: str) -> GetDocument:
    path, parameters = _split_uri(uri, _DOCUMENT_SCHEME)
    collection, _, key = path.partition("/")
    if not collection or not key:
        raise NotFound("resource not found: a document's URI is mddb://{collection}/{key}")
    lang, env = None, {}
    for name, value in parameters:
        if name == "lang":
            lang = value or None
        elif name.startswith("env."):
            env[name.removeprefix("env.")] = value
        else:
            raise Invalid(f"unknown parameter {name!r}: use lang or env.NAME; a key's ? is %3F")
    return GetDocument(collection=unquote(collection), key=unquote(key), lang=lang, env=env)


def _parse_search_uri(uri: str) -> dict[str, Any]:
    path, parameters = _split_uri(uri, _SEARCH_SCHEME)
    arguments: dict[str, Any] = {"collection": unquote(path.removesuffix("/")), "filter_meta": {}}
    for name, value in parameters:
        if name.startswith("meta."):
            arguments["filter_meta"].setdefault(name.removeprefix("meta."), []).append(value)
        elif name in ("limit", "offset"):
            arguments[name] = int(value) if value.isdecimal() and len(value) < 16 else value
        elif name not in ("q", "sort"):
            raise Invalid(f"unknown parameter {name!r}: use q, meta.NAME, sort, limit or offset")
        elif value.strip():
            arguments["query" if name == "q" else name] = value
    return arguments


def _split_uri(uri: str, scheme: str) -> tuple[str, list[tuple[str, str]]]:
    # `urlsplit` is not used, since it would take a # in a key for the start of a fragment.
    path, _, query = uri.removeprefix(scheme).removeprefix("/").partition("?")
    return path, parse_qsl(query, keep_blank_values=True)


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    """Translate a storage `Failure` into the matching JSON-RPC error."""
    try:
        yield
    except NotFound as failure:
        raise ResourceNotFound(str(failure)) from None
    except (Forbidden, Invalid, TooLarge) as failure:
        raise InvalidParams(str(failure)) from None
    except Failure as failure:
        raise InternalError(str(failure)) from None
