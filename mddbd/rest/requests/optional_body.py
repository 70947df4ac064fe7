"""Reading a request whose body MDDB ignores, so that its clients send any or none."""

from aiohttp import web

from config.settings import Settings
from mcp_endpoint import parse_json, read_body
from mddbd.limits import limits_of
from mddbd.operations.arguments import CAMEL_CASE, given_fields, validate
from mddbd.operations.operation import RequestT
from mddbd.rest.requests.query_string import with_parameters
from storage.concurrency.offload import offload_if

_INLINE_BYTES = 64 * 1024


async def read(request_type: type[RequestT], http: web.Request, settings: Settings) -> RequestT:
    """The fields may be in the URL too. PHP spells an empty object `[]`, and Go `null`."""
    limits = limits_of(settings)
    body = await read_body(http, limits.message_bytes, limits.body_seconds)

    def parse() -> RequestT:
        sent = parse_json(body, limits) if body else None
        fields = {} if sent in (None, []) else sent
        data = with_parameters(fields, http.query.items(), request_type, CAMEL_CASE)
        given = given_fields(request_type, data, CAMEL_CASE, max_items=0)
        return validate(request_type, given, CAMEL_CASE)

    return await offload_if(len(body) > _INLINE_BYTES, parse)
