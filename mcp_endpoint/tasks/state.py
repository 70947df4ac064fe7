"""A task at one moment: as it is stored, and as each era shows it."""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, Self

import orjson

from mcp_endpoint.eras import TaskRules
from mcp_endpoint.errors import InternalError, ProtocolError
from mcp_endpoint.protocol import shapes
from mcp_endpoint.protocol.messages import JsonObject, encode
from mcp_endpoint.tasks.store import TaskRecord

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
        details = shapes.present(code=error.code, message=error.message, data=error.data)
        return replace(self._now("failed", error.message), error=details)

    def interrupted(self) -> Self:
        return self.failed(InternalError("the server stopped before the task finished"))

    def cancelled(self) -> Self:
        return self._now("cancelled", "The client cancelled the task")

    def summary(self, rules: TaskRules) -> JsonObject:
        return shapes.present(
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
        return self.summary(rules) | shapes.present(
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
