"""Documents as tools return them.

A part of a document, or its outline, as `get_document` returns it.

Edits, revisions and changes as tools return them.

Links and moves as tools return them.

Batches, jobs and verdicts as tools return them, with the first errors and warnings.
"""

import time
from collections.abc import Callable, Sequence
from itertools import accumulate

from mddbd.operations.base import Result
from mddbd.operations.changes import Changes, ListChanges
from mddbd.operations.documents.edit import EditDocument, Edited
from mddbd.operations.documents.history import ListRevisions, Revisions, RevisionView
from mddbd.operations.documents.read import Excerpt, GetDocument
from mddbd.operations.documents.write import Deleted, Written
from mddbd.operations.fields import DocumentView
from mddbd.operations.jobs import Jobs, ListJobs
from mddbd.operations.links import GetLinks, Links, LinkView, Moved
from mddbd.tools.budget import (
    LIST_IS_CUT,
    Json,
    as_json,
    fit,
    fit_page,
    longest_prefix,
    marked,
    most_that_fit,
    present,
    size_of,
)
from storage.links.queries import Kind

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


def excerpt(request: GetDocument, result: Excerpt, budget: int) -> Json:
    frame = in_full(result, budget) | present(
        {
            "section": result.section and clipped(result.section),
            "start_line": result.start_line,
            "end_line": result.end_line,
            "total_lines": result.total_lines,
            "hint": result.hint,
        }
    )
    headings = [dict(each) | {"heading": clipped(each.heading)} for each in result.outline or ()]
    if result.content_md is None:
        return _outline(frame, headings, result.next_line, budget)
    text = result.content_md
    if len(text) <= budget and size_of(whole := frame | {"content_md": text}) <= budget:
        return whole
    if headings:
        frame = _with_guide(frame, headings, result.outline_depth, budget)
    return _first_part(frame, text, request.start_column or 1, budget)


def _outline(frame: Json, headings: list[Json], next_line: int | None, budget: int) -> Json:
    def page(count: int) -> Json:
        line = headings[count]["start_line"] if count < len(headings) else next_line
        listed = frame | {"outline": headings[:count]}
        if line is None:
            return listed
        cut = listed | {"end_line": line - 1, "next_line": line}
        return marked(cut, "the outline is cut: call again with next_line as start_line")

    return page(max(1, most_that_fit(len(headings), page, budget)))


def _with_guide(frame: Json, headings: list[Json], depth: int | None, budget: int) -> Json:
    """The outline of a long text takes a third of the room at most."""
    room = (budget - size_of(frame)) // 3
    shown = longest_prefix(headings, room)
    guided = frame | {"outline": shown} if shown else frame
    if len(shown) == len(headings) and depth is None:
        return guided
    return marked(guided, "the outline is partial: outline true gives it all")


def _first_part(frame: Json, text: str, column: int, budget: int) -> Json:
    first = frame["start_line"]
    or_section = ", or name a section" if "outline" in frame else ""

    def whole_lines(length: int) -> Json:
        kept = text[: text.rfind("\n", 0, length) + 1]
        next_line = first + kept.count("\n")
        cut = frame | {"end_line": next_line - 1, "content_md": kept, "next_line": next_line}
        return marked(cut, f"the text is cut: call again with next_line as start_line{or_section}")

    def part_of_a_line(length: int) -> Json:
        cut = frame | {"end_line": first, "content_md": text[:length], "next_line": first}
        return marked(
            cut | {"next_column": column + length},
            "the line is cut: call again with next_line as start_line, and next_column as "
            "start_column",
        )

    longest = min(len(text) - 1, budget)
    if longest < 1:
        return frame | {"content_md": text}
    lines = whole_lines(most_that_fit(longest, whole_lines, budget))
    if lines["content_md"]:
        return lines
    first_line = text[:longest].partition("\n")[0]
    return part_of_a_line(max(1, most_that_fit(len(first_line), part_of_a_line, budget)))


_SHORT_DIFF_BYTES = 4 * 1024


def edited(request: EditDocument, result: Edited, budget: int) -> Json:
    """The model knows what it has just written, so only a dry run's diff may be long."""
    room = budget if request.dry_run else min(budget, _SHORT_DIFF_BYTES)
    in_full = "list_revisions with diff and limit 1 shows more"
    hint = "try fewer edits at a time" if request.dry_run else in_full
    return _with_diff_cut(present(dict(result)), room, f"the diff is cut: {hint}")


def revisions(request: ListRevisions, result: Revisions, budget: int) -> Json:
    summary = result.model_dump(exclude={"revisions"}, exclude_none=True)
    room = (budget - size_of(marked(summary, LIST_IS_CUT))) * 3 // 4
    listed = [_revision(each, room, is_alone=request.limit == 1) for each in result.revisions]
    ended_early = result.next_offset is not None and len(listed) < request.limit

    def build(some: Sequence[Json]) -> Json:
        page = {"revisions": some} | summary
        is_all_read = len(some) == len(listed)
        return marked(page, LIST_IS_CUT) if ended_early and is_all_read else page

    return fit_page(build, listed, request.offset, budget)


def changes(request: ListChanges, result: Changes, budget: int) -> Json:
    summary = result.model_dump(exclude={"changes"}, exclude_none=True)
    listed = [present(dict(each) | {"at": rfc_3339(each.at)}) for each in result.changes]
    cursor = "before" if request.after is None else "after"
    return fit(
        {"changes": listed} | summary,
        "changes",
        hint=f"the list is cut: call again with next_{cursor} as {cursor}",
        budget=budget,
        cursor=lambda count: {f"next_{cursor}": listed[count - 1]["position"]},
    )


def _revision(view: RevisionView, room: int, *, is_alone: bool) -> Json:
    """In a list, a diff is short: that of a first revision is the whole text."""
    revision = view.model_dump(by_alias=True, exclude_none=True)
    revision["updatedAt"] = rfc_3339(view.updated_at)
    read_it = "read the revision with get_document"
    if view.content_md is not None and size_of(revision) > room:
        del revision["contentMd"], revision["meta"]
        revision = marked(revision, f"the text is left out: {read_it}")
    if is_alone:
        return _with_diff_cut(revision, room, f"the diff is cut: {read_it}")
    room = min(room, size_of(revision | {"diff": ""}) + _SHORT_DIFF_BYTES)
    return _with_diff_cut(revision, room, f"the diff is cut: list it with limit 1, or {read_it}")


def _with_diff_cut(result: Json, room: int, hint: str) -> Json:
    if "diff" not in result or size_of(result) <= room:
        return result
    diff = result["diff"]

    def cut(length: int) -> Json:
        return marked(result | {"diff": diff[:length]}, hint)

    return cut(most_that_fit(min(len(diff), room), cut, room))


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
    rest = f"list_changes after {result.revision} has them all"
    hint = f"links were corrected in {total:,} other documents: {rest}"
    return fit(summary | {"rewritten": listed}, "rewritten", hint=hint, budget=room)


def _link(view: LinkView, kind: str, request: GetLinks) -> Json:
    """Without the end that the request has named."""
    named = {"to_key", "to_lang"} if kind == Kind.BACKLINKS else {"key", "lang"}
    link = view.model_dump(exclude=named if request.key else None, exclude_none=True)
    return link | {"target": clipped(view.target)}


def counts(request: object, result: Result, budget: int) -> Json:
    return _with_first_messages(result, "send smaller batches to see them all", budget)


def verdict(request: object, result: Result, budget: int) -> Json:
    return _with_first_messages(result, "mend these, and validate again", budget)


def jobs(request: ListJobs, result: Jobs, budget: int) -> Json:
    listed = [as_json(each, "errors", "warnings") for each in result.jobs]
    return fit_page(
        lambda some: {"jobs": some, "total": result.total}, listed, request.offset, budget
    )


def _with_first_messages(result: Result, way_out: str, budget: int) -> Json:
    hint = f"only the first errors and warnings are listed: {way_out}"
    return fit(result.model_dump(exclude_none=True), "errors", "warnings", hint=hint, budget=budget)
