"""Documents as tools return them."""

import time
from collections.abc import Callable, Sequence
from itertools import accumulate

from mddbd.operations.documents.writing import Deleted, Written
from mddbd.operations.views import DocumentView
from mddbd.tools.results.budget import Json, fit_page, marked, most_that_fit, present, size_of

_TITLE_LENGTH = 200


def brief(view: DocumentView) -> Json:
    """Enough to tell what a document is, and to ask for it."""
    title = clipped(view.title)
    return {"collection": view.collection, "key": view.key, "lang": view.lang, "title": title}


def in_full(view: DocumentView, budget: int) -> Json:
    """All but the text. Meta may take half of the budget."""
    document = {
        "id": view.id,
        **brief(view),
        "revision": view.revision,
        "meta": view.meta,
        "added_at": rfc_3339(view.added_at),
        "updated_at": rfc_3339(view.updated_at),
    }
    if view.expires_at is not None:
        document["expires_at"] = rfc_3339(view.expires_at)
    if view.deleted_at is not None:
        document["deleted_at"] = rfc_3339(view.deleted_at)
    if size_of(view.meta) <= budget // 2:
        return document
    smallest_first = sorted(view.meta.items(), key=size_of)
    totals = accumulate(map(size_of, smallest_first))
    kept = [item for item, total in zip(smallest_first, totals, strict=True) if total < budget // 2]
    return marked(
        document | {"meta": dict(kept)},
        "the largest values of meta are left out: read the front matter, or REST's /v1/get",
    )


def clipped(label: str) -> str:
    return label if len(label) <= _TITLE_LENGTH else label[:_TITLE_LENGTH] + "…"


def written(request: object, result: Written, budget: int) -> Json:
    """The text is not echoed: the model has just sent it."""
    notes = present({"replaced": result.replaced, "warnings": result.warnings})
    return in_full(result, budget) | notes


def deleted(request: object, result: Deleted, budget: int) -> Json:
    return dict(result)


def page_with_texts(
    build: Callable[[Sequence[Json]], Json],
    documents: Sequence[Json],
    views: Sequence[DocumentView],
    *,
    offset: int,
    budget: int,
    all_or_none: bool = False,
) -> Json:
    """A page whose leading documents have their text, as far as the budget allows."""

    def with_texts(count: int) -> Json:
        pairs = zip(documents[:count], views, strict=False)
        leading = [document | {"content_md": view.content_md} for document, view in pairs]
        page = build([*leading, *documents[count:]])
        return page if count == len(documents) else without_texts(page)

    def without_texts(page: Json) -> Json:
        return marked(page, "where content_md is left out, read it with get_document")

    loaded = next((n for n, view in enumerate(views) if view.content_md is None), len(views))
    count = most_that_fit(loaded, with_texts, budget)
    if count == len(documents) or (count and not all_or_none):
        return with_texts(count)
    return fit_page(lambda some: without_texts(build(some)), documents, offset, budget)


def rounded(score: float) -> float:
    return float(f"{score:.4g}")


def rfc_3339(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
