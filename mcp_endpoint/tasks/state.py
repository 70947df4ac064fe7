"""Task state, its stored and serialized forms, and the task store."""

import heapq
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, Protocol, Self

import orjson

from mcp_endpoint.errors import InternalError, Overloaded, ProtocolError
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.jsonrpc import JsonObject, encode
from mcp_endpoint.protocol.serialize import omit_none
from mcp_endpoint.versions import TaskRules

TaskStatus = Literal["working", "input_required", "completed", "failed", "cancelled"]

POLL_SECONDS = 1.0

_RECORD_OVERHEAD_BYTES = 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskRecord:
    """A stored task. Only `finished` and `data` change between saves."""

    id: str
    owner: str
    expires_at: float
    """The Unix time after which the task is hidden from clients, and the store should delete it."""
    finished: bool
    data: bytes
    """The task's state, as JSON that is opaque to the store."""
    abandoned: bool = False
    """Whether the task is unfinished and its process has died. Set on load, and never saved."""


class TaskStore(Protocol):
    """Storage for tasks, so that clients can query one after it has stopped running.

    Only the process that runs a task saves it, one save at a time. Any method may raise
    `InternalError`. If a task's first save does, the task is rejected.
    """

    async def save(self, record: TaskRecord) -> None:
        """Insert or replace the record. Once this returns, `load` finds it."""

    async def load(self, task_id: str) -> TaskRecord | None:
        """Return the record, whoever owns it. An expired record may or may not be returned."""

    async def owned_by(self, owner: str, *, after: str, limit: int) -> Sequence[TaskRecord]:
        """Return the owner's first `limit` records with an id greater than `after`, by id."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskState:
    """An immutable snapshot of a task. The field names are the stored format of its record."""

    id: str
    created: float
    updated: float
    ttl_ms: int
    status: TaskStatus = "working"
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

    def with_input_requests(self, input_requests: JsonObject) -> Self:
        status: TaskStatus = "input_required" if input_requests else "working"
        return replace(
            self._transition(status, self.message), input_requests=input_requests or None
        )

    def with_result(self, result: JsonObject, rules: TaskRules) -> Self:
        if result.get("isError") and rules.tool_error_fails:
            return replace(self._transition("failed", "The tool reported an error"), result=result)
        return replace(self._transition("completed", None), result=result)

    def failed(self, error: ProtocolError) -> Self:
        details = omit_none(code=error.code, message=error.message, data=error.data)
        return replace(self._transition("failed", error.message), error=details)

    def interrupted(self) -> Self:
        return self.failed(InternalError("the server stopped before the task finished"))

    def cancelled(self) -> Self:
        return self._transition("cancelled", "The client cancelled the task")

    def summary(self, rules: TaskRules) -> JsonObject:
        """Serialize the task without its input requests or outcome."""
        return omit_none(
            taskId=self.id,
            status=self.status,
            statusMessage=self.message,
            createdAt=_format_timestamp(self.created),
            lastUpdatedAt=_format_timestamp(self.updated),
            **{rules.ttl_member: self.ttl_ms, rules.poll_member: int(POLL_SECONDS * 1000)},
        )

    def details(self, rules: TaskRules) -> JsonObject:
        """Serialize the task for `tasks/get` and for status notifications."""
        if not rules.inlines_outcome:
            return self.summary(rules)
        return self.summary(rules) | omit_none(
            inputRequests=self.input_requests,
            result=self.result and {"resultType": "complete", **self.result},
            error=self.error,
        )

    def _transition(self, status: TaskStatus, message: str | None) -> Self:
        return replace(
            self, status=status, message=message, updated=time.time(), input_requests=None
        )


def _format_timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class MemoryTaskStore:
    """The default `TaskStore`. It keeps tasks until they expire, and rejects new ones when full."""

    def __init__(self, limits: Limits) -> None:
        self._limit = limits.stored_task_bytes
        self._records: dict[str, TaskRecord] = {}
        self._expiries: list[tuple[float, str]] = []
        self._size = 0

    async def save(self, record: TaskRecord) -> None:
        self._drop_expired()
        if previous := self._records.get(record.id):
            self._size -= _record_size(previous)
        elif self._size >= self._limit.value:
            raise Overloaded(f"stored tasks are at {self._limit.describe('bytes')}")
        else:
            heapq.heappush(self._expiries, (record.expires_at, record.id))
        self._records[record.id] = record
        self._size += _record_size(record)

    async def load(self, task_id: str) -> TaskRecord | None:
        self._drop_expired()
        return self._records.get(task_id)

    async def owned_by(self, owner: str, *, after: str, limit: int) -> Sequence[TaskRecord]:
        self._drop_expired()
        ids = (record.id for record in self._records.values() if record.owner == owner)
        page = heapq.nsmallest(limit, filter(after.__lt__, ids))
        return [self._records[task_id] for task_id in page]

    def _drop_expired(self) -> None:
        now = time.time()
        while self._expiries and self._expiries[0][0] <= now:
            _, task_id = heapq.heappop(self._expiries)
            self._size -= _record_size(self._records.pop(task_id))


def _record_size(record: TaskRecord) -> int:
    return len(record.data) + _RECORD_OVERHEAD_BYTES
