"""A task at one moment: as it is stored, and as each era shows it.

Where tasks are kept, so that one can be asked about after it has stopped running.
"""

import heapq
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, Protocol, Self

import orjson

from mcp_endpoint.errors import InternalError, Overloaded, ProtocolError
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol import serialize
from mcp_endpoint.protocol.jsonrpc import JsonObject, encode
from mcp_endpoint.versions import TaskRules

_RECORD_OVERHEAD_BYTES = 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskRecord:
    """One task. Only `finished` and `data` change between saves."""

    id: str
    owner: str
    expires_at: float
    """The Unix time after which nobody is told of the task, and the store should delete it."""
    finished: bool
    data: bytes
    """JSON that only the endpoint reads."""
    abandoned: bool = False
    """Set by the store when it loads an unfinished task whose process has gone. Never saved."""


class TaskStore(Protocol):
    """Only the process that runs a task saves it, and it waits for one save before the next.

    Any method may raise `InternalError`. That of a task's first save refuses the task.
    """

    async def save(self, record: TaskRecord) -> None:
        """Insert or replace the record. Once this returns, `load` finds it."""

    async def load(self, task_id: str) -> TaskRecord | None:
        """The record, whoever owns it. One that has expired may be returned or not."""

    async def owned_by(self, owner: str, *, after: str, limit: int) -> Sequence[TaskRecord]:
        """The owner's first `limit` records with an id greater than `after`, in order of id."""


class MemoryTaskStore:
    """Keeps every task until it expires, and refuses new ones while it is full."""

    def __init__(self, limits: Limits) -> None:
        self._limit = limits.stored_task_bytes
        self._records: dict[str, TaskRecord] = {}
        self._expiries: list[tuple[float, str]] = []
        self._size = 0

    async def save(self, record: TaskRecord) -> None:
        self._drop_expired()
        if earlier := self._records.get(record.id):
            self._size -= _size_of(earlier)
        elif self._size >= self._limit.value:
            raise Overloaded(f"stored tasks are at {self._limit.describe('bytes')}")
        else:
            heapq.heappush(self._expiries, (record.expires_at, record.id))
        self._records[record.id] = record
        self._size += _size_of(record)

    async def load(self, task_id: str) -> TaskRecord | None:
        self._drop_expired()
        return self._records.get(task_id)

    async def owned_by(self, owner: str, *, after: str, limit: int) -> Sequence[TaskRecord]:
        self._drop_expired()
        ids = (each.id for each in self._records.values() if each.owner == owner)
        return [self._records[each] for each in heapq.nsmallest(limit, filter(after.__lt__, ids))]

    def _drop_expired(self) -> None:
        now = time.time()
        while self._expiries and self._expiries[0][0] <= now:
            _, task_id = heapq.heappop(self._expiries)
            self._size -= _size_of(self._records.pop(task_id))


def _size_of(record: TaskRecord) -> int:
    return len(record.data) + _RECORD_OVERHEAD_BYTES


Status = Literal["working", "input_required", "completed", "failed", "cancelled"]

POLL_SECONDS = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskState:
    id: str
    created: float
    updated: float
    ttl_ms: int
    status: Status = "working"
    message: str | None = None
    input_requests: JsonObject | None = None
    result: JsonObject | None = None
    error: JsonObject | None = None

    @classmethod
    def from_record(cls, record: TaskRecord) -> Self:
        state = cls(**orjson.loads(record.data))
        if record.abandoned and not record.finished:
            return replace(state.interrupted(), updated=state.updated)
        return state

    def to_record(self, owner: str, grace_seconds: float) -> TaskRecord:
        return TaskRecord(
            id=self.id,
            owner=owner,
            expires_at=self.created + self.ttl_ms / 1000 + grace_seconds,
            finished=self.finished,
            data=encode(self),
        )

    @property
    def finished(self) -> bool:
        return self.status not in ("working", "input_required")

    def waiting_for(self, input_requests: JsonObject) -> Self:
        status: Status = "input_required" if input_requests else "working"
        return replace(self._now(status, self.message), input_requests=input_requests or None)

    def returned(self, result: JsonObject, rules: TaskRules) -> Self:
        if result.get("isError") and rules.tool_error_fails:
            return replace(self._now("failed", "The tool reported an error"), result=result)
        return replace(self._now("completed", None), result=result)

    def failed(self, error: ProtocolError) -> Self:
        details = serialize.present(code=error.code, message=error.message, data=error.data)
        return replace(self._now("failed", error.message), error=details)

    def interrupted(self) -> Self:
        return self.failed(InternalError("the server stopped before the task finished"))

    def cancelled(self) -> Self:
        return self._now("cancelled", "The client cancelled the task")

    def summary(self, rules: TaskRules) -> JsonObject:
        return serialize.present(
            taskId=self.id,
            status=self.status,
            statusMessage=self.message,
            createdAt=_timestamp(self.created),
            lastUpdatedAt=_timestamp(self.updated),
            **{rules.ttl_member: self.ttl_ms, rules.poll_member: int(POLL_SECONDS * 1000)},
        )

    def details(self, rules: TaskRules) -> JsonObject:
        """What `tasks/get` and a status notification say."""
        if not rules.inlines_outcome:
            return self.summary(rules)
        return self.summary(rules) | serialize.present(
            inputRequests=self.input_requests,
            result=self.result and {"resultType": "complete", **self.result},
            error=self.error,
        )

    def _now(self, status: Status, message: str | None) -> Self:
        return replace(
            self, status=status, message=message, updated=time.time(), input_requests=None
        )


def _timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
