"""What can go wrong, and whose fault it is. Each message names the cause and the way out."""

from typing import ClassVar


class Failure(Exception):
    """An error meant for the caller to read. `code` is its stable name on the wire."""

    code: ClassVar[str]

    def __init__(self, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds to wait before trying again, if they are known."""


def failure_of(code: str, message: str, retry_after: int | None = None) -> Failure:
    """The failure that was stored or sent with that code."""
    kinds = {kind.code: kind for kind in Failure.__subclasses__()}
    return kinds.get(code, Unavailable)(message, retry_after)


class Invalid(Failure):
    """The request is malformed, or asks for something impossible."""

    code = "invalid_request"


class Unauthorized(Failure):
    """The caller has shown no credential, or one that is not good."""

    code = "unauthorized"


class Forbidden(Failure):
    """The caller is known, and may not do this."""

    code = "forbidden"


class RateLimited(Failure):
    """This caller has asked too often."""

    code = "rate_limited"


class Watched(Failure):
    """The collection follows a folder, and the author may not change its files."""

    code = "watched"


class NotFound(Failure):
    """There is no such document."""

    code = "not_found"


class Conflict(Failure):
    """The write does not fit the document as it now is."""

    code = "conflict"


class TooLarge(Failure):
    """The input is past a limit, which the message names."""

    code = "too_large"


class TimedOut(Failure):
    """The request ran past its deadline."""

    code = "timeout"


class Overloaded(Failure):
    """Too much work is already waiting. The same request may succeed later."""

    code = "overloaded"


class Indexing(Failure):
    """There is no usable text index yet. The message gives the progress of its build."""

    code = "indexing"


class Unavailable(Failure):
    """The database cannot be opened, read or written."""

    code = "unavailable"


class Unreachable(Unavailable):
    """The database's server does not answer. The message names no host, so anyone may see it."""


def needs_extra(feature: str, extra: str) -> str:
    """It gives no bare package name, which pip would look for in an index."""
    return (
        f"{feature} needs the `{extra}` extra: run pip install '.[{extra}]' in a clone of mddbd, "
        "with the pip of its environment"
    )
