"""Tools for links: listing outgoing links, backlinks, broken links and orphans."""

from collections.abc import Sequence

from mddbd.operations import links
from mddbd.tools.budget import NEXT_PAGE_HINT, Json, fit, fit_page, offset_cursor
from mddbd.tools.presenters import shorten, without_none
from mddbd.tools.spec import ToolSpec
from storage.links.queries import LinkKind


def _present_links(request: links.GetLinks, result: links.LinkList, budget: int) -> Json:
    if result.orphans is not None:
        whole, cursor = result.model_dump(exclude_none=True), offset_cursor(request.offset)
        return fit(whole, "orphans", hint=NEXT_PAGE_HINT, budget=budget, cursor=cursor)
    by_kind = without_none({kind.value: getattr(result, kind) for kind in LinkKind})
    summary = result.model_dump(exclude=set(by_kind), exclude_none=True)
    kinds = [kind for kind, views in by_kind.items() for _ in views]
    all_links = [_format_link(view, kind, request) for kind in by_kind for view in by_kind[kind]]

    def build(items: Sequence[Json]) -> Json:
        # In a truncated page, an empty list would wrongly say that there are no such links.
        grouped: Json = {kind: [] for kind in by_kind} if len(items) == len(all_links) else {}
        for kind, link in zip(kinds, items, strict=False):
            grouped.setdefault(kind, []).append(link)
        return grouped | summary

    return fit_page(build, all_links, request.offset, budget)


def _format_link(view: links.LinkView, kind: str, request: links.GetLinks) -> Json:
    """Format a link without the end of it that the request has already named."""
    named = {"to_key", "to_lang"} if kind == LinkKind.BACKLINKS else {"key", "lang"}
    link = view.model_dump(exclude=named if request.key else None, exclude_none=True)
    return link | {"target": shorten(view.target)}


GET_LINKS = ToolSpec(
    name="get_links",
    title="List links",
    description=(
        "List the links of a document or, with no key, of a collection. Orphans are documents"
        " that nothing links to."
    ),
    operation=links.get_links,
    present=_present_links,
    defaults={"default_link_limit": 50},
    listed={"collection": "", "key": "", "kind": "", "lang": "", "key_prefix": "", "offset": ""},
)
