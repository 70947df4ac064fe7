"""The errors that callers see. Each message names the cause and the fix."""

from collections.abc import Mapping
from typing import ClassVar


class Failure(Exception):
    """An error meant for the caller to read. `code` is its stable name on the wire."""

    code: ClassVar[str]

    def __init__(
        self, message: str, retry_after: int | None = None, details: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The number of seconds to wait before retrying, if known."""
        self.details = details or {}
        """Further fields of the error response, for a program to read."""


def failure_from_code(
    code: str,
    message: str,
    retry_after: int | None = None,
    details: Mapping[str, str] | None = None,
) -> Failure:
    """Rebuild a `Failure` from its code, after it was stored or sent over RPC."""
    classes = {subclass.code: subclass for subclass in Failure.__subclasses__()}
    return classes.get(code, Unavailable)(message, retry_after, details)


class Invalid(Failure):
    """The request is malformed, or asks for something impossible."""

    code = "invalid_request"


class Unauthorized(Failure):
    """The caller's credential is missing or invalid."""

    code = "unauthorized"


class Forbidden(Failure):
    """The caller is authenticated, but lacks permission."""

    code = "forbidden"


class RateLimited(Failure):
    """The caller has exceeded a rate limit."""

    code = "rate_limited"


class Watched(Failure):
    """The collection mirrors a watched folder, and the author may not change its files."""

    code = "watched"


class NotFound(Failure):
    """The document or other resource does not exist."""

    code = "not_found"


class Conflict(Failure):
    """The write conflicts with the current state, as when its expected revision is stale."""

    code = "conflict"


class TooLarge(Failure):
    """The input exceeds a limit, which the message names."""

    code = "too_large"


class TimedOut(Failure):
    """The request ran past its deadline."""

    code = "timeout"


class Overloaded(Failure):
    """A queue is full. The same request may succeed later."""

    code = "overloaded"


class Indexing(Failure):
    """There is no usable text index yet. The message gives the progress of its build."""

    code = "indexing"


class Unavailable(Failure):
    """The database cannot be opened, read or written."""

    code = "unavailable"


class Unreachable(Unavailable):
    """The database server is not responding. The message names no host, so anyone may see it."""


def missing_extra_message(feature: str, extra: str) -> str:
    """Return the message for a feature whose optional dependencies are not installed.

    The command installs from a clone, since pip would look a bare package name up in an index.
    """
    return (
        f"{feature} needs the `{extra}` extra: run pip install '.[{extra}]' in a clone of mddbd, "
        "with the pip of its environment"
    )
