"""Turning a request away before it is read, in the words of its port."""

from collections.abc import Callable

import orjson
from aiohttp import hdrs, web

from mddbd.http_errors import STATUSES, error_response, json_response
from storage.errors import Failure, RateLimited

Refuse = Callable[[Failure], web.Response]

_RATE_LIMITED = -32429  # As in MDDB.
_INTERNAL_ERROR = -32603


def in_rest(failure: Failure) -> web.Response:
    return error_response(failure.code, str(failure), failure.retry_after)


def in_json_rpc(failure: Failure) -> web.Response:
    code = _RATE_LIMITED if isinstance(failure, RateLimited) else _INTERNAL_ERROR
    error = {"code": code, "message": str(failure), "data": {"retryAfter": failure.retry_after}}
    response = json_response(
        orjson.dumps({"jsonrpc": "2.0", "error": error}), STATUSES[failure.code]
    )
    response.headers[hdrs.RETRY_AFTER] = str(failure.retry_after)
    return response
