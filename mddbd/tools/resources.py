"""Documents, searches and the server's state, by URI.

Completing the names of collections and keys.
"""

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
from mddbd.operations.documents.listings import ListKeys, list_collections, list_keys
from mddbd.operations.documents.read import GetDocument, get_document
from mddbd.operations.status import get_health
from mddbd.tools.core import FULL_TEXT_SEARCH, GET_STATS, SEARCH_DOCUMENTS
from mddbd.tools.runner import ToolRunner
from storage.documents import DocumentRef
from storage.errors import Failure, Forbidden, Invalid, NotFound, TooLarge

_ONE_MORE_THAN_IS_SENT = 101


@dataclass(frozen=True, slots=True)
class Completer:
    """A suggestion is a courtesy, so where the database refuses there are simply none."""

    _gateway: ToolRunner

    async def collections(
        self, typed: str, settled: Mapping[str, str], context: Context
    ) -> Sequence[str]:
        caller = self._gateway.caller(context)
        try:
            found = await self._gateway.database.call(list_collections, EmptyRequest(), caller)
        except Failure:
            return []
        return [name for name in found.names if name.casefold().startswith(typed.casefold())]

    async def keys(self, typed: str, settled: Mapping[str, str], context: Context) -> Sequence[str]:
        request = ListKeys(
            collection=settled.get("collection") or None,
            key_prefix=typed,
            limit=_ONE_MORE_THAN_IS_SENT,
        )
        caller = self._gateway.caller(context)
        try:
            return (await self._gateway.database.call(list_keys, request, caller)).names
        except Failure:
            return []


_DOCUMENT_SCHEME = "mddb://"
_SEARCH_SCHEME = "mddb-search://"
_JSON = "application/json"


class Topic(NamedTuple):
    """What a subscriber follows. The less it names, the more changes concern it."""

    collection: str | None = None
    key: str | None = None
    lang: str | None = None


def topics_of(changed: DocumentRef) -> list[Hashable]:
    return [Topic(*changed[:parts]) for parts in range(len(changed) + 1)]


def resources(gateway: ToolRunner, *, live: bool) -> list[Resource]:
    async def read_health(context: Context) -> str:
        with _as_protocol_errors():
            health = await gateway.database.call(
                get_health, EmptyRequest(), gateway.caller(context)
            )
        return health.with_local_workers().model_dump_json(exclude_none=True)

    async def read_stats(context: Context) -> str:
        with _as_protocol_errors():
            return (await gateway.call(GET_STATS, {}, context)).decode()

    return [
        Resource(
            uri=f"{_DOCUMENT_SCHEME}{name}",
            aliases=[f"{_DOCUMENT_SCHEME}/{name}"],
            name=name,
            description=description,
            mime_type=_JSON,
            handler=handler,
            topic=Topic() if live and handler is read_stats else None,
        )
        for name, description, handler in (
            ("health", "Whether the database answers, and whether it takes writes.", read_health),
            ("stats", "The collections, with how many documents each holds.", read_stats),
        )
    ]


def collection_resource(name: str, gateway: ToolRunner) -> Resource:
    uri = _SEARCH_SCHEME + quote(name, safe="")
    return Resource(
        uri=uri,
        name=name,
        description="The documents of this collection.",
        mime_type=_JSON,
        handler=partial(_read_search, gateway, uri),
        topic=Topic(name),
    )


def templates(gateway: ToolRunner, *, live: bool) -> list[ResourceTemplate]:
    async def read_document(uri: str, context: Context) -> str:
        with _as_protocol_errors():
            request = _document_request(uri)
            document = await gateway.database.call(get_document, request, gateway.caller(context))
        return document.content_md or ""

    completer = Completer(gateway)
    return [
        ResourceTemplate(
            uri_template=_DOCUMENT_SCHEME + "{collection}/{key}?lang={lang}",
            name="document",
            description="A document's whole text. lang is needed only if it has translations.",
            mime_type="text/markdown",
            matches=lambda uri: uri.startswith(_DOCUMENT_SCHEME),
            handler=read_document,
            topic_of=_topic_of_document if live else None,
            completions={"collection": completer.collections, "key": completer.keys},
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
            handler=partial(_read_search, gateway),
            topic_of=_topic_of_search if live else None,
            completions={"collection": completer.collections},
        ),
    ]


async def _read_search(gateway: ToolRunner, uri: str, context: Context) -> str:
    with _as_protocol_errors():
        arguments = _search_arguments(uri)
        if "query" in arguments:
            return (await gateway.call(FULL_TEXT_SEARCH, arguments, context)).decode()
        return (await gateway.call(SEARCH_DOCUMENTS, arguments, context)).decode()


async def _topic_of_document(uri: str, context: Context) -> Hashable | None:
    """The document need not exist: its subscriber then hears of its arrival."""
    with suppress(Failure):
        address = _document_request(uri).address
        address.check()
        return Topic(*address)
    return None


async def _topic_of_search(uri: str, context: Context) -> Hashable | None:
    with suppress(Failure):
        return Topic(_search_arguments(uri)["collection"] or None)
    return None


def _document_request(uri: str) -> GetDocument:
    path, parameters = _split(uri, _DOCUMENT_SCHEME)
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


def _search_arguments(uri: str) -> dict[str, Any]:
    path, parameters = _split(uri, _SEARCH_SCHEME)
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


def _split(uri: str, scheme: str) -> tuple[str, list[tuple[str, str]]]:
    # Not urlsplit, which would take the # in a key for the start of a fragment.
    path, _, query = uri.removeprefix(scheme).removeprefix("/").partition("?")
    return path, parse_qsl(query, keep_blank_values=True)


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    try:
        yield
    except NotFound as failure:
        raise ResourceNotFound(str(failure)) from None
    except (Forbidden, Invalid, TooLarge) as failure:
        raise InvalidParams(str(failure)) from None
    except Failure as failure:
        raise InternalError(str(failure)) from None
