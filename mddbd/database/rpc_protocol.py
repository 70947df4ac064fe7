"""The protocol of RPC to the owner. `rpc_server` serves it to `rpc` and `thin_client`.

The transport is HTTP on a Unix socket next to the database.

- A client first sends `GET /`, the watch request. The response starts at once and ends only when
  the owner exits, which is how the client learns of that.
- A guest's call is `POST /<operation>` with two lines of JSON: the caller and the request.
- A thin client's call is `POST /commands/<operation>` with a command's `settings` and `arguments`.
- The response is the result, or status 400 with an `RpcError`.
"""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from storage.db.file_locks import side_path
from storage.errors import Failure, Unavailable, failure_from_code

VERSION_HEADER = "Mddbd-Version"
DAEMON_HEADER = "Mddbd-Daemon"
"""Marks the sender of a watch request, or of its response, as a daemon."""
RESERVED_HEADER = "Mddbd-Reserved-Bytes"
"""The memory that the owner reserved to build a result, which the guest must reserve too."""
INVALID_ARGUMENTS_STATUS = 422
"""The response to a thin client whose settings or arguments are not valid."""


class OwnerUnavailable(Exception):
    """The owner has exited, or is starting or stopping. The call can be retried on the next one."""


class RpcError(BaseModel, defer_build=True):
    """A `Failure` in the form in which it crosses the socket."""

    code: str
    message: str
    retry_after: int | None
    details: dict[str, str] = {}

    @classmethod
    def from_failure(cls, failure: Failure) -> Self:
        return cls(
            code=failure.code,
            message=str(failure),
            retry_after=failure.retry_after,
            details=dict(failure.details),
        )

    def to_failure(self) -> Failure:
        return failure_from_code(self.code, self.message, self.retry_after, self.details)


def socket_path(database: Path) -> Path:
    return side_path(database, ".sock")


def real_socket_path(database: Path) -> str:
    """Return the path to connect to. A socket that did not fit its place is behind a symlink."""
    return os.path.realpath(socket_path(database))


def connection_error(cause: BaseException | None, database: Path) -> Exception:
    if isinstance(cause, PermissionError):
        return Unavailable(f"another user's mddbd has {database} open")
    return OwnerUnavailable()


def response_error(status: int, body: bytes, database: Path) -> Failure:
    if status == 400:
        return RpcError.model_validate_json(body).to_failure()
    return Unavailable(f"the process that has {database} open failed: see its log")
