"""Exceptions, with their JSON-RPC error codes and HTTP statuses."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

_MAX_QUOTE_LENGTH = 120


def quote(text: str) -> str:
    """Truncate and escape untrusted text for an error message or a log line."""
    return repr(text[:_MAX_QUOTE_LENGTH]) + ("..." if len(text) > _MAX_QUOTE_LENGTH else "")


class ToolError(Exception):
    """Raised by a tool that failed. The model reads the message, in a result with `isError`."""


class ProtocolError(Exception):
    """An error sent as a JSON-RPC error response. `status` is the matching HTTP status."""

    code: int
    status: ClassVar[int] = 400

    def __init__(self, message: str, data: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.data = data


class InvalidRequest(ProtocolError):
    """The JSON is not a valid JSON-RPC message, or is not allowed in this context."""

    code = -32600


class MethodNotFound(ProtocolError):
    """The revision in use has no such method."""

    code = -32601
    status = 404


class InvalidParams(ProtocolError):
    """A parameter is missing or invalid. Resource, prompt and completion handlers may raise it."""

    code = -32602


class ResourceNotFound(InvalidParams):
    """Raised by a resource handler. The endpoint adds the URI and the era's error code."""


class InternalError(ProtocolError):
    """The server failed to process a valid request. Any handler may raise it."""

    code = -32603
    status = 500


def masked_internal_error() -> InternalError:
    """Return the error that clients get for an unexpected exception, whose details are logged."""
    return InternalError("Internal error: see the server's log")


class StoredTaskError(ProtocolError):
    """The JSON-RPC error that a task failed with, rebuilt from its stored state."""

    def __init__(self, error: Mapping[str, Any]) -> None:
        super().__init__(error["message"], error.get("data"))
        self.code = error["code"]


class Unanswered(InternalError):
    """An input request got an error response, an invalid response, or no response in time."""


class HeaderMismatch(ProtocolError):
    """An HTTP header that mirrors the body is missing, or disagrees with it."""

    code = -32020


class MissingCapability(ProtocolError):
    """The request needs a capability that the client has not declared."""

    code = -32021

    def __init__(self, message: str, required: Mapping[str, Any]) -> None:
        super().__init__(message, {"requiredCapabilities": required})

    @classmethod
    def of(cls, capabilities: Iterable[str]) -> Self:
        required: dict[str, Any] = {capability: {} for capability in capabilities}
        return cls(f"this request needs a client that declares {' and '.join(required)}", required)


class UnsupportedVersion(ProtocolError):
    """The server does not support the request's protocol version."""

    code = -32022

    def __init__(self, message: str, *, requested: str, supported: Sequence[str]) -> None:
        # The version may come from a header, with invalid UTF-8 that JSON cannot encode.
        requested = requested[:_MAX_QUOTE_LENGTH].encode(errors="replace").decode()
        super().__init__(message, {"supported": supported, "requested": requested})
        self.requested = requested


class UnknownSession(InvalidRequest):
    """The session has ended, never existed, or belongs to another principal."""

    status = 404


class HttpMethodNotAllowed(InvalidRequest):
    """The request is an HTTP GET or DELETE in the stateless era, which has only POST."""

    status = 405


class Overloaded(InternalError):
    """A limit, such as the session limit, is reached. The same request may succeed later."""

    status = 503


class BadInput(ProtocolError):
    """Base class of the errors that `read_body` and `parse_json` raise for unusable input."""

    code = -32600


class MalformedJson(BadInput):
    """The input is not valid JSON."""

    code = -32700


class JsonTooDeep(BadInput):
    """The JSON is nested deeper than the limit."""


class BodyTooLarge(BadInput):
    """The input exceeds the limit on bytes or on JSON values."""

    status = 413


class BodyTimedOut(BadInput):
    """The body did not arrive in time."""

    status = 408


class BodyUnreadable(BadInput):
    """The body's compression or chunked encoding is invalid."""

    code = -32700
