"""Reading a request from its JSON body and its URL."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from config.settings import Settings
from mcp_endpoint import Limit, parse_json, read_body
from mddbd.limits import limits_of
from mddbd.operations.arguments import from_camel_case
from mddbd.operations.operation import RequestT
from mddbd.rest.requests.query_string import with_parameters, with_path
from storage.concurrency.offload import offload_if
from storage.errors import Invalid

_INLINE_BYTES = 64 * 1024


def reader(
    request_type: type[RequestT],
    settings: Settings,
    *,
    takes_a_url: bool,
    max_bytes: Limit[int] | None = None,
) -> Callable[[web.Request, Settings], Awaitable[RequestT]]:
    """With `takes_a_url`, fields may be in the query string, and the body may be left out."""
    limits = limits_of(settings)

    def parse(body: bytes, http: web.Request) -> RequestT:
        if not body and not takes_a_url and request_type.model_fields:
            raise Invalid(f"{http.path} takes a JSON object as its body, and there is none")
        data = parse_json(body, limits) if body else {}
        if http.query_string:
            data = with_parameters(data, http.query.items(), request_type)
        if http.match_info and isinstance(data, dict):
            data = with_path(data, http.match_info)
        return from_camel_case(request_type, data, max_items=settings.max_batch_documents)

    async def read(http: web.Request, _: Settings) -> RequestT:
        if http.query_string and not takes_a_url:
            raise Invalid(f"{http.path} takes its fields in a JSON body, not in the URL")
        body = await read_body(http, max_bytes or limits.message_bytes, limits.body_seconds)
        return await offload_if(len(body) > _INLINE_BYTES, lambda: parse(body, http))

    return read


async def read_optional(
    request_type: type[RequestT], http: web.Request, settings: Settings
) -> RequestT:
    """For a route whose body MDDB ignores, so that its clients send any or none.

    PHP spells an empty object `[]`, and Go `null`.
    """
    limits = limits_of(settings)
    body = await read_body(http, limits.message_bytes, limits.body_seconds)

    def parse() -> RequestT:
        sent = parse_json(body, limits) if body else None
        data = with_parameters({} if sent in (None, []) else sent, http.query.items(), request_type)
        return from_camel_case(request_type, data)

    return await offload_if(len(body) > _INLINE_BYTES, parse)
