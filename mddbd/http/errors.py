"""Error responses: every failure becomes `{"error": text, "code": name}` with an HTTP status.

A request that is rejected before it is read gets its port's format: REST or JSON-RPC.
"""

import difflib
import logging
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

import orjson
from aiohttp import hdrs, web
from aiohttp.http_exceptions import ContentEncodingError, LineTooLong
from aiohttp.typedefs import Handler

from mcp_endpoint import BadInput
from storage.errors import Failure, RateLimited

logger = logging.getLogger(__name__)

ErrorRenderer = Callable[[Failure], web.Response]
"""Turns a failure into a response in one port's format."""

STATUSES: Mapping[str, int] = {
    "invalid_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "read_only": 403,
    "watched": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "conflict": 409,
    "too_large": 413,
    "rate_limited": 429,
    "internal": 500,
    "indexing": 503,
    "overloaded": 503,
    "unavailable": 503,
    "timeout": 504,
}
"""The HTTP status of each error code."""

ROUTE_HINTS = web.AppKey[Mapping[str, str]]("route_hints")
"""Hints for 404 responses, keyed by glob patterns of paths that the application does not serve."""

_BAD_INPUT_CODES = {400: "invalid_request", 408: "request_timeout", 413: "too_large"}
_MALFORMED_MESSAGES: Mapping[type, str] = {
    ContentEncodingError: "that Content-Encoding is not supported: use gzip, deflate or none",
    LineTooLong: "the URL or a header is too long: send long values in the body",
}
_JSON_RPC_RATE_LIMITED = -32429  # As in MDDB.
_JSON_RPC_INTERNAL_ERROR = -32603


def json_response(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json", charset="utf-8")


def error_response(
    code: str, message: str, retry_after: int | None = None, **details: str
) -> web.Response:
    error = {"error": message, "code": code, **details} | (
        {"retryAfter": retry_after} if retry_after else {}
    )
    response = json_response(orjson.dumps(error), STATUSES[code])
    if retry_after or response.status == 503:
        response.headers[hdrs.RETRY_AFTER] = str(retry_after or 1)
    if response.status == 401:
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    return response


def rest_error(failure: Failure) -> web.Response:
    return error_response(failure.code, str(failure), failure.retry_after, **failure.details)


def json_rpc_error(failure: Failure) -> web.Response:
    code = _JSON_RPC_RATE_LIMITED if isinstance(failure, RateLimited) else _JSON_RPC_INTERNAL_ERROR
    error = {"code": code, "message": str(failure), "data": {"retryAfter": failure.retry_after}}
    response = json_response(
        orjson.dumps({"jsonrpc": "2.0", "error": error}), STATUSES[failure.code]
    )
    response.headers[hdrs.RETRY_AFTER] = str(failure.retry_after)
    return response


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Failure as failure:
        return rest_error(failure)
    except BadInput as error:
        return error_response(_BAD_INPUT_CODES[error.status], error.message)
    except web.HTTPNotFound:
        return error_response("not_found", _not_found_message(request))
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        response = error_response(
            "method_not_allowed", f"{request.path} takes {allowed}, not {request.method}"
        )
        response.headers[hdrs.ALLOW] = allowed
        return response
    except Exception:
        logger.exception("%s %a failed", request.method, request.path)
        return error_response("internal", "internal server error: see the server's log")


class JsonErrorProtocol(web.RequestHandler):
    """Answers a request that aiohttp cannot parse, and that therefore reaches no middleware."""

    __slots__ = ()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        response = super().handle_error(request, status, exc, message)
        if status == 400:
            reason = _MALFORMED_MESSAGES.get(type(exc), "the request is not valid HTTP/1.1")
            response = error_response("invalid_request", reason)
            response.force_close()
        return response


def _not_found_message(request: web.Request) -> str:
    path = request.path[:200]
    hints = request.app.get(ROUTE_HINTS, {})
    hint = next((text for pattern, text in hints.items() if fnmatchcase(path, pattern)), None)
    if hint is None:
        paths = (resource.canonical for resource in request.app.router.resources())
        routes = [route for route in paths if not route.startswith("/console/")]
        [nearest] = difflib.get_close_matches(path, routes, n=1, cutoff=0)
        hint = f"the nearest is {nearest}"
    return f"there is no route {path!a} on this port: {hint}"
