"""Links and moves as tools return them."""

from collections.abc import Sequence

from mddbd.operations.documents.links import GetLinks, Links, LinkView
from mddbd.operations.documents.moving import Moved
from mddbd.tools.results.budget import Json, fit_page, marked, most_that_fit, present
from mddbd.tools.results.documents import clipped
from storage.links.listing import Kind

_SHORT_LIST_BYTES = 4 * 1024


def links(request: GetLinks, result: Links, budget: int) -> Json:
    lists = present({kind.value: getattr(result, kind) for kind in Kind})
    summary = result.model_dump(exclude=set(lists), exclude_none=True)
    kinds = [kind for kind, views in lists.items() for _ in views]
    listed = [_link(each, kind, request) for kind, views in lists.items() for each in views]

    def page(some: Sequence[Json]) -> Json:
        # In a cut page, an empty list would say that there are none.
        grouped: Json = {kind: [] for kind in lists} if len(some) == len(listed) else {}
        for kind, link in zip(kinds, some, strict=False):
            grouped.setdefault(kind, []).append(link)
        return grouped | summary

    return fit_page(page, listed, request.offset, budget)


def moved(request: object, result: Moved, budget: int) -> Json:
    """The model seldom needs every name, so the list stays short."""
    summary = result.model_dump(exclude={"rewritten"}, exclude_none=True)
    total = len(result.rewritten)
    room = min(budget, _SHORT_LIST_BYTES)
    listed = [present(dict(each)) for each in result.rewritten[:room]]

    def page(count: int) -> Json:
        built = summary | {"rewritten": listed[:count]}
        if count == total:
            return built
        rest = f"list_changes after {result.revision} has them all"
        return marked(built, f"links were corrected in {total:,} other documents: {rest}")

    return page(most_that_fit(len(listed), page, room))


def _link(view: LinkView, kind: str, request: GetLinks) -> Json:
    """Without the end that the request has named."""
    named = {"to_key", "to_lang"} if kind == Kind.BACKLINKS else {"key", "lang"}
    link = view.model_dump(exclude=named if request.key else None, exclude_none=True)
    return link | {"target": clipped(view.target)}
