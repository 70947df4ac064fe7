"""Whether the database works."""

from typing import Literal, Self

from config.settings import Mode
from mddbd.operations.operation import Access, Nothing, Result, Scope, operation
from storage.concurrency.supervisor import current_supervisor
from storage.errors import Indexing
from storage.vectors.results import Status

PATIENCE_SECONDS = 5
"""A database that takes longer to answer counts as one that cannot be read."""

Problem = Literal["writes_failing", "indexing", "embedding_failing", "worker_failing"]


class Health(Result):
    """Anyone may see it, so it holds no name, path or number."""

    status: Literal["healthy", "degraded"]
    mode: Mode
    problems: list[Problem] | None

    def with_local_workers(self) -> Self:
        """Adds the failures of this process's workers, which the owner cannot see in a guest."""
        problems = self.problems or []
        if "worker_failing" in problems or not current_supervisor().failing:
            return self
        return self.model_copy(
            update={"status": "degraded", "problems": [*problems, "worker_failing"]}
        )


class Vitals(Result):
    database_size: int
    writes_are_failing: bool
    index_is_ready: bool
    index_backlog: int
    embedding: Status | None
    failing_workers: list[str]


@operation(Access.ANYONE)
async def get_health(request: Nothing, scope: Scope) -> Health:
    """Check that the database can be read, and say what else does not work."""
    vitals = await _vitals(scope)
    # Only at first. After a restore all of them rebuild, and must go on serving the rest.
    if scope.store.peers and not scope.index.is_warm:
        raise Indexing("this replica is building its index, and will then take requests")
    problems: list[Problem] = []
    if vitals.writes_are_failing:
        problems.append("writes_failing")
    # Nor is it ready while it is checked at start-up, but a search waits that out.
    if not vitals.index_is_ready and (vitals.index_backlog or scope.index.is_failing):
        problems.append("indexing")
    if vitals.embedding and vitals.embedding.trouble:
        problems.append("embedding_failing")
    if vitals.failing_workers:
        problems.append("worker_failing")
    status: Literal["healthy", "degraded"] = "degraded" if problems else "healthy"
    return Health(status=status, mode=scope.caller.mode, problems=problems or None)


@operation(Access.ADMIN, writes=False)
async def get_vitals(request: Nothing, scope: Scope) -> Vitals:
    """The figures behind the health check."""
    return await _vitals(scope)


@operation(Access.ANYONE, uses_store=False)
async def require_nothing(request: Nothing, scope: Scope) -> Result:
    """Stands in for the guard of a page that the settings open to anyone."""
    return Result()


async def _vitals(scope: Scope) -> Vitals:
    await scope.store.secret()  # From a table, since the size is known without reading one.
    size, index = await scope.store.size(), scope.index.status
    return Vitals(
        database_size=size,
        writes_are_failing=scope.store.write_failure is not None,
        index_is_ready=index.ready,
        index_backlog=index.backlog,
        embedding=vectors.status if (vectors := scope.embeddings.index) else None,
        failing_workers=current_supervisor().failing,
    )
