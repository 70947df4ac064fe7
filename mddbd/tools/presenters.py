"""Presenters and formatting that the tools of several features share."""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Protocol

from mddbd.operations.base import Result
from mddbd.operations.documents.write import WrittenDocument
from mddbd.operations.fields import DocumentView
from mddbd.tools.budget import Json, fit, fit_page, json_size, mark_truncated, max_fitting

TEXT_OMITTED_HINT = "where content_md is left out, read it with get_document"

_MAX_LABEL_LENGTH = 200


class _PagedRequest(Protocol):
    @property
    def offset(self) -> int: ...


def present_whole(request: object, result: Result, budget: int) -> Json:
    """Present a result that is always small, as REST does."""
    return as_json(result)


def paged_presenter(field: str) -> Callable[[_PagedRequest, Result, int], Json]:
    """Make a presenter for a result whose list continues at `next_offset`."""

    def present(request: _PagedRequest, result: Result, budget: int) -> Json:
        whole = as_json(result)
        return fit_page(lambda items: whole | {field: items}, whole[field], request.offset, budget)

    return present


def truncating_presenter(field: str, hint: str) -> Callable[[object, Result, int], Json]:
    """Make a presenter for a result whose list has no next page."""
    return lambda request, result, budget: fit(as_json(result), field, hint=hint, budget=budget)


def present_written(request: object, result: WrittenDocument, budget: int) -> Json:
    """Present a written document without its text, which the model has just sent."""
    notes = without_none({"replaced": result.replaced, "warnings": result.warnings})
    return document_details(result, budget) | notes


def present_batch(request: object, result: Result, budget: int) -> Json:
    """Present the counts of a batch or a job, with its first errors and warnings."""
    return fit_errors(result, "send smaller batches to see them all", budget)


def fit_errors(result: Result, suggestion: str, budget: int) -> Json:
    """Return the result with as many of its errors and warnings as fit."""
    hint = f"only the first errors and warnings are listed: {suggestion}"
    return fit(result.model_dump(exclude_none=True), "errors", "warnings", hint=hint, budget=budget)


def document_summary(view: DocumentView) -> Json:
    """Return just enough to tell what a document is, and to ask for it."""
    title = shorten(view.title)
    return {"collection": view.collection, "key": view.key, "lang": view.lang, "title": title}


def document_details(view: DocumentView, budget: int) -> Json:
    """Return all of a document but its text. Meta may take half of the budget."""
    document = {
        "id": view.id,
        **document_summary(view),
        "revision": view.revision,
        "meta": view.meta,
        "added_at": format_time(view.added_at),
        "updated_at": format_time(view.updated_at),
    }
    if view.expires_at is not None:
        document["expires_at"] = format_time(view.expires_at)
    if view.deleted_at is not None:
        document["deleted_at"] = format_time(view.deleted_at)
    if json_size(view.meta) <= budget // 2:
        return document
    smallest_first = sorted(view.meta.items(), key=json_size)
    totals = accumulate(map(json_size, smallest_first))
    kept = [item for item, total in zip(smallest_first, totals, strict=True) if total < budget // 2]
    return mark_truncated(
        document | {"meta": dict(kept)},
        "the largest values of meta are left out: read the front matter, or REST's /v1/get",
    )


def fit_page_with_texts(
    build: Callable[[Sequence[Json]], Json],
    documents: Sequence[Json],
    views: Sequence[DocumentView],
    *,
    offset: int,
    budget: int,
) -> Json:
    """Build a page whose leading documents include their text, as far as the budget allows."""

    def with_texts(count: int) -> Json:
        pairs = zip(documents[:count], views, strict=False)
        leading = [document | {"content_md": view.content_md} for document, view in pairs]
        page = build([*leading, *documents[count:]])
        return page if count == len(documents) else mark_truncated(page, TEXT_OMITTED_HINT)

    count = max_fitting(count_loaded_texts(views), with_texts, budget)
    if count or not documents:
        return with_texts(count)
    return fit_page(
        lambda items: mark_truncated(build(items), TEXT_OMITTED_HINT), documents, offset, budget
    )


def count_loaded_texts(views: Sequence[DocumentView]) -> int:
    """Count the leading documents whose text the operation loaded within its content budget."""
    return next((n for n, view in enumerate(views) if view.content_md is None), len(views))


def as_json(result: Result, *exclude: str) -> Json:
    """Dump a result with REST's field names."""
    return result.model_dump(mode="json", by_alias=True, exclude=set(exclude), exclude_none=True)


def without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def shorten(label: str) -> str:
    """Cut a title, a heading or another label that users control to a fixed length."""
    return label if len(label) <= _MAX_LABEL_LENGTH else label[:_MAX_LABEL_LENGTH] + "…"


def key_label(key: str, langs: Sequence[str]) -> str:
    """Name a key, with the languages that tell its translations apart, if it has several."""
    return f"{key} [{','.join(langs)}]" if langs else key


def round_score(score: float) -> float:
    return float(f"{score:.4g}")


@lru_cache(maxsize=1024)
def format_time(seconds: int) -> str:
    """Format a Unix time as RFC 3339, in UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
