"""What a guest and the owner say to each other: HTTP, on a socket beside the database.

The guest posts two lines of JSON to `/<operation>`, the caller and the request. The answer is the
result, or a `Refusal`.

A guest first gets `/`, which is its visit: the answer begins at once, and ends when the owner goes.
"""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, TypeAdapter

from mddbd.operations.operation import Caller
from storage.engines.ownership import beside
from storage.errors import Failure, failure_of

VERSION_HEADER = "Mddbd-Version"
DAEMON_HEADER = "Mddbd-Daemon"
"""On a visit, and on its answer: the sender is a daemon."""
RESERVED_HEADER = "Mddbd-Reserved-Bytes"
"""On a result: the memory that the owner reserved to build it, which the guest needs too."""

CALLER = TypeAdapter(Caller)


class OwnerAbsent(Exception):
    """The owner has gone, or is still starting or stopping. The call may go to the next."""


class Refusal(BaseModel):
    code: str
    message: str
    retry_after: int | None

    @classmethod
    def of(cls, failure: Failure) -> Self:
        return cls(code=failure.code, message=str(failure), retry_after=failure.retry_after)

    def failure(self) -> Failure:
        return failure_of(self.code, self.message, self.retry_after)


def socket_path(database: Path) -> Path:
    return beside(database, ".sock")
