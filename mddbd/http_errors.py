"""Every failure as `{"error": text, "code": name}`, with its HTTP status."""

import difflib
import logging
from collections.abc import Mapping

import orjson
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from mcp_endpoint import BadInput
from storage.errors import Failure

logger = logging.getLogger(__name__)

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
"""The status of each code."""

_BAD_INPUT_CODES = {400: "invalid_request", 408: "request_timeout", 413: "too_large"}


def json_response(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json", charset="utf-8")


def error_response(code: str, message: str, retry_after: int | None = None) -> web.Response:
    error = {"error": message, "code": code} | ({"retryAfter": retry_after} if retry_after else {})
    response = json_response(orjson.dumps(error), STATUSES[code])
    if retry_after or response.status == 503:
        response.headers[hdrs.RETRY_AFTER] = str(retry_after or 1)
    if response.status == 401:
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    return response


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Failure as failure:
        return error_response(failure.code, str(failure), failure.retry_after)
    except BadInput as bad:
        return error_response(_BAD_INPUT_CODES[bad.status], bad.message)
    except web.HTTPNotFound:
        return error_response("not_found", _no_route(request))
    except web.HTTPMethodNotAllowed as wrong:
        allowed = ", ".join(sorted(wrong.allowed_methods))
        response = error_response(
            "method_not_allowed", f"{request.path} takes {allowed}, not {request.method}"
        )
        response.headers[hdrs.ALLOW] = allowed
        return response
    except Exception:
        logger.exception("%s %a failed", request.method, request.path)
        return error_response("internal", "internal server error: see the server's log")


def _no_route(request: web.Request) -> str:
    path = request.path[:200]
    every = (resource.canonical for resource in request.app.router.resources())
    routes = [each for each in every if not each.startswith("/console/")]
    [nearest] = difflib.get_close_matches(path, routes, n=1, cutoff=0)
    return f"there is no route {path!a} on this port: the nearest is {nearest}"
