"""A job at one moment, as it is shown and as it is stored."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import ConfigDict, TypeAdapter

from mddbd.operations.documents.batches import NewItem
from mddbd.operations.operation import Caller, Result
from storage.access.accounts import Credential
from storage.ongoing.tasks import Task

if TYPE_CHECKING:
    from storage.store import Store

Status = Literal["pending", "processing", "completed", "failed", "cancelled"]

STEP = TypeAdapter(list[NewItem], config=ConfigDict(defer_build=True))
"""The documents of one commit, as they are stored until then."""


class Terms(Result):
    """What is stored of a job, and never shown."""

    caller: Caller
    credential: Credential | None
    """By which the submitter's rights are looked up again, if they can change."""
    callback_url: str | None


class Job(Result):
    # MDDB spells it one way in REST, in its tools and in a callback.
    model_config = ConfigDict(serialize_by_alias=True, validate_by_alias=True)

    id: str
    collection: str
    status: Status = "pending"
    total: int
    processed: int = 0
    """Always the first so many of the documents."""
    added: int = 0
    updated: int = 0
    failed: int = 0
    error: str | None = None
    """Why the job ended early, and how far it got."""
    errors: list[str] | None = None
    warnings: list[str] | None = None
    callback_url: str | None = None
    callback_error: str | None = None
    submitted_at: int
    started_at: int | None = None
    completed_at: int | None = None

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls.model_validate_json(task.data)

    @property
    def is_finished(self) -> bool:
        return self.status not in ("pending", "processing")

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def ended(self, reason: str, status: Status = "failed") -> Self:
        """The reason counts only if some documents were never reached."""
        if self.processed == self.total:
            if self.failed == self.total:
                return self.but(status="failed", error="all documents failed")
            return self.but(status="completed")
        error = (
            f"ended after {self.processed:,} of {self.total:,} documents, so submit those from "
            f"documents[{self.processed}] on again: {reason}"
        )
        return self.but(status=status, error=error)

    def stored_in(self, task: Task) -> Task:
        return task._replace(finished=self.is_finished, data=self.model_dump_json())


async def end_job(store: "Store", job_id: str, reason: str, status: Status = "failed") -> None:
    """With the counts as they are between two steps."""
    now = int(store.options.clock())
    await store.jobs.end(
        job_id,
        lambda task: Job.of(task).ended(reason, status).but(completed_at=now).stored_in(task),
    )
