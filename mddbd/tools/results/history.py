"""Edits, revisions and changes as tools return them."""

from collections.abc import Sequence

from mddbd.operations.documents.editing import EditDocument, Edited
from mddbd.operations.documents.history import ListRevisions, Revisions, RevisionView
from mddbd.operations.events.changes import Changes, ListChanges
from mddbd.tools.results.budget import (
    LIST_IS_CUT,
    Json,
    fit_page,
    marked,
    most_that_fit,
    present,
    size_of,
)
from mddbd.tools.results.documents import rfc_3339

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

    def page(count: int) -> Json:
        built = {"changes": listed[:count]} | summary
        if count >= len(listed):
            return built
        cut = built | {f"next_{cursor}": listed[count - 1]["position"]}
        return marked(cut, f"the list is cut: call again with next_{cursor} as {cursor}")

    return page(max(1, most_that_fit(len(listed), page, budget)))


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
