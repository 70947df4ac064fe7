"""What the pages of all searches share: a capped size, and at most a few hits of each group."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field

from mddbd.operations.base import FieldMark, OperationContext, Request, RequestT, Result
from storage.documents import Document
from storage.errors import Invalid
from storage.filters import META_PREFIX

_Ranking = TypeVar("_Ranking")

_DEPTH_FACTOR = 4

SearchLimit = Annotated[
    int, FieldMark.BLANK_IS_ABSENT, Field(ge=1, description="Maximum number of results.")
]
"""A page size that `cap_limit` lowers, where `fields.Limit` is rejected."""


class CappedPage(Result):
    """A result that says if its page size was lowered to `MDDB_MAX_PAGE_SIZE`."""

    limit: int | None = None
    limit_capped: bool | None = None


class Cap(NamedTuple):
    """The page size in place of an oversized one, or None, with a warning if there is one."""

    limit: int | None = None
    warnings: Sequence[str] = ()

    @property
    def limit_capped(self) -> bool | None:
        return True if self.limit else None


def cap_limit(
    request: RequestT, name: str, context: OperationContext, *, offset: int = 0
) -> tuple[RequestT, Cap]:
    """Lower the page size `name` to the maximum. Give `offset` if it counts against that."""
    maximum = context.settings.max_page_size
    if getattr(request, name) <= (limit := maximum - offset):
        return request, Cap()
    if limit < 1:
        raise Invalid(
            f"offset is {offset:,}, and only the best {maximum:,} are ranked (MDDB_MAX_PAGE_SIZE)"
        )
    warning = f"the page is limited to {limit:,} results (MDDB_MAX_PAGE_SIZE)"
    return request.model_copy(update={name: limit}), Cap(limit, [warning])


class GroupBy(Request):
    key: str = Field(min_length=1, description="A meta field, document or collection.")
    per_group: Annotated[int, FieldMark.BLANK_IS_ABSENT] = Field(
        1, ge=1, le=100, description="Maximum hits per group."
    )

    def group_of(self, document: Document) -> str | None:
        if self.key == "document":
            return document.id
        if self.key == "collection":
            return document.collection
        return next(
            iter(document.filterable_meta.get(self.key.removeprefix(META_PREFIX), ())), None
        )


GroupByField = Annotated[
    GroupBy | None,
    BeforeValidator(lambda value: {"key": value} if isinstance(value, str) else value),
    Field(description="Keep each group's best hits."),
]


class GroupedHit(Result):
    group: str | None = None
    group_rank: int | None = None
    """The hit's rank within its group, from 1."""


class Placement(NamedTuple):
    """A hit that is kept: its index in the ranking, and its group if it has one."""

    position: int
    group: str | None = None
    group_rank: int | None = None


def place(documents: Sequence[Document], group_by: GroupBy) -> list[Placement]:
    """Keep the first hits of each group of a ranking. Those without a group are all kept."""
    placements, counts = [], Counter[str]()
    for position, document in enumerate(documents):
        if (group := group_by.group_of(document)) is None:
            placements.append(Placement(position))
        elif counts[group] < group_by.per_group:
            counts[group] += 1
            placements.append(Placement(position, group, counts[group]))
    return placements


def label_groups(hits: Sequence[GroupedHit], placements: Sequence[Placement]) -> None:
    """Give each hit its group. There are no placements if the search is not grouped."""
    for hit, (_, group, rank) in zip(hits, placements, strict=False):
        hit.group, hit.group_rank = group, rank


async def rank_groups(
    rank: Callable[[int], Awaitable[tuple[_Ranking, Sequence[Document]]]],
    group_by: GroupBy,
    page: slice,
    context: OperationContext,
) -> tuple[_Ranking, list[Placement], list[str]]:
    """Rank ever more hits until grouping leaves enough for a page, which is returned in it.

    `rank` returns a ranking of that many hits, and their documents. There is a warning if the most
    that may be ranked were too few.
    """
    maximum, depth = context.settings.max_page_size, page.stop
    while True:
        depth = min(depth * _DEPTH_FACTOR, maximum)
        ranking, documents = await rank(depth)
        placements = place(documents, group_by)
        if len(placements) >= page.stop or len(documents) < depth:
            return ranking, placements[page], []
        if depth == maximum:
            warning = f"only the best {maximum:,} matches are grouped (MDDB_MAX_PAGE_SIZE)"
            return ranking, placements[page], [warning]
