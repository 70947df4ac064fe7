"""Listing the change log, a page at a time."""

from typing import Annotated, Any, Self

from pydantic import Field

from mddbd.operations.fields import MAX_INTEGER, AnyCollection, KeyPrefix, Limit, Mark
from mddbd.operations.lookups import hint_if_unknown
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from mddbd.operations.views import check_page_size
from storage.documents import Change, ChangeKind, check_name
from storage.reading.reads import Selection

_MAKING_A_REVISION = (ChangeKind.ADDED, ChangeKind.UPDATED, ChangeKind.MOVED)


class ListChanges(Request):
    collection: AnyCollection = None
    key_prefix: KeyPrefix = ""
    after: int | None = Field(
        None, ge=0, le=MAX_INTEGER, description="Only those after this position, oldest first."
    )
    before: Annotated[int | None, Mark.BLANK_IS_ABSENT] = Field(
        None, ge=1, le=MAX_INTEGER, description="Only those before this position."
    )
    limit: Limit = 50


class ChangeView(Result):
    position: int
    at: int
    kind: ChangeKind
    collection: str
    key: str
    lang: str
    old_key: str | None
    revision: int | None
    author: str
    transport: str

    @classmethod
    def of(cls, change: Change, **more: Any) -> Self:
        return cls(
            position=change.position,
            at=change.at,
            kind=change.kind,
            collection=change.collection,
            key=change.key,
            lang=change.lang,
            old_key=change.old_key,
            revision=change.position if change.kind in _MAKING_A_REVISION else None,
            author=change.author.name,
            transport=change.author.transport,
            **more,
        )


class Changes(Result):
    changes: list[ChangeView]
    head: int
    """The position of the latest change of all."""
    next_after: int | None = None
    next_before: int | None = None
    warnings: list[str] | None
    hint: str | None


@operation(Access.READ)
async def list_changes(request: ListChanges, scope: Scope) -> Changes:
    """List what changed, when and by whom, newest first."""
    check_page_size(request.limit, scope)
    if request.collection is not None:
        check_name("collection", request.collection)
    log = scope.store.log
    head, is_newest_first = log.head, request.after is None
    end = head + 1 if request.before is None else min(request.before, head + 1)
    found = await log.page(
        Selection(scope.readable(request.collection), key_prefix=request.key_prefix),
        range((request.after or 0) + 1, end),
        newest_first=is_newest_first,
        limit=request.limit + 1,
    )
    page = found[: request.limit]
    go_on = page[-1].position if len(found) > len(page) else None
    is_unknown = not page and request.collection is not None
    return Changes(
        changes=list(map(ChangeView.of, page)),
        head=head,
        next_before=go_on if is_newest_first else None,
        next_after=None if is_newest_first else go_on,
        warnings=_gap(request.after, await log.first_position(), head),
        hint=await hint_if_unknown(request.collection, scope) if is_unknown else None,
    )


def _gap(after: int | None, first: int, head: int) -> list[str] | None:
    if after is not None and after > head:
        return [f"position {after} is past the latest change, {head}: it is not of this database"]
    if after is not None and after + 1 < first:
        return [f"the changes before position {first} are no longer kept (MDDB_CHANGE_RETENTION)"]
    return None
