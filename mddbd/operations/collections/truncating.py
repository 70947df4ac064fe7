"""Erasing the older revisions of a collection's documents."""

from typing import Annotated, Literal

from pydantic import Field

from mddbd.operations.fields import MAX_INTEGER, Collection, Mark, without_effect
from mddbd.operations.lookups import hint_if_unknown
from mddbd.operations.operation import Access, Request, Result, Scope, operation


class Truncate(Request):
    collection: Collection
    keep_revs: int = Field(
        0,
        le=MAX_INTEGER,
        description=(
            "How many revisions each document keeps. At 0 only its current state stays, and "
            "deleted documents are erased."
        ),
    )
    drop_cache: bool | None = Field(None, description="No effect.")
    expected_revision: Annotated[int | None, Mark.INTERNAL] = None


class Truncated(Result):
    status: Literal["truncated"] = "truncated"
    collection: str
    erased_revisions: int
    warnings: list[str] | None
    hint: str | None


class Excess(Result):
    revisions: int
    latest_revision: int


@operation(Access.WRITE)
async def truncate_revisions(request: Truncate, scope: Scope) -> Truncated:
    """Erase the older revisions in a collection for good. No document's current state is lost."""
    warnings = without_effect([request], {"drop_cache": "there is no cache to drop"})
    erased = 0
    if request.keep_revs < 0:
        warnings.append("a negative number keeps every revision")
    else:
        erased = await scope.store.truncate(
            request.collection, request.keep_revs, scope.caller.author, request.expected_revision
        )
    return Truncated(
        collection=request.collection,
        erased_revisions=erased,
        warnings=warnings or None,
        hint=None if erased else await hint_if_unknown(request.collection, scope),
    )


@operation(Access.READ)
async def preview_truncate(request: Truncate, scope: Scope) -> Excess:
    """Count what truncating would erase."""
    # In this order, a write that comes between makes the truncation fail and not erase more.
    latest = (await scope.store.extent_of(request.collection)).latest
    keep = request.keep_revs
    excess = 0 if keep < 0 else await scope.store.excess_of(request.collection, keep)
    return Excess(revisions=excess, latest_revision=latest)
