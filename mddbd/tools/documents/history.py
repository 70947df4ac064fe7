"""Tools for history: a document's revisions, and the change log."""

from collections.abc import Sequence

from mddbd.operations import changes
from mddbd.operations.documents import history
from mddbd.tools.budget import (
    NEXT_PAGE_HINT,
    Json,
    fit,
    fit_page,
    json_size,
    mark_truncated,
    max_fitting,
)
from mddbd.tools.presenters import format_time, present_written, shorten, without_none
from mddbd.tools.spec import ToolSpec

SHORT_DIFF_BYTES = 4 * 1024
"""The budget for a diff that is not the main point of the call."""


def fit_diff(result: Json, hint: str, budget: int) -> Json:
    """Truncate the diff of an oversized result. Unlike `fit`, this marks an empty diff too."""
    if "diff" not in result or json_size(result) <= budget:
        return result
    diff = result["diff"]

    def truncate(length: int) -> Json:
        return mark_truncated(result | {"diff": diff[:length]}, hint)

    return truncate(max_fitting(min(len(diff), budget), truncate, budget))


def _present_revisions(
    request: history.ListRevisions, result: history.RevisionList, budget: int
) -> Json:
    summary = result.model_dump(exclude={"revisions"}, exclude_none=True)
    item_budget = (budget - json_size(mark_truncated(summary, NEXT_PAGE_HINT))) * 3 // 4
    is_alone = request.limit == 1
    revisions = [_format_revision(view, item_budget, is_alone) for view in result.revisions]
    ended_early = result.next_offset is not None and len(revisions) < request.limit

    def build(items: Sequence[Json]) -> Json:
        page = {"revisions": items} | summary
        has_all_loaded = len(items) == len(revisions)
        return mark_truncated(page, NEXT_PAGE_HINT) if ended_early and has_all_loaded else page

    return fit_page(build, revisions, request.offset, budget)


def _format_revision(view: history.RevisionView, budget: int, is_alone: bool) -> Json:
    """Format one revision. In a list its diff is kept short, since it may be the whole text."""
    revision = view.model_dump(by_alias=True, exclude_none=True)
    revision["updatedAt"] = format_time(view.updated_at)
    if view.commit and not is_alone:
        revision["commit"] = _format_commit(view.commit)
    suggestion = "read the revision with get_document"
    if view.content_md is not None and json_size(revision) > budget:
        del revision["contentMd"], revision["meta"]
        revision = mark_truncated(revision, f"the text is left out: {suggestion}")
    if is_alone:
        return fit_diff(revision, f"the diff is cut: {suggestion}", budget)
    budget = min(budget, json_size(revision | {"diff": ""}) + SHORT_DIFF_BYTES)
    return fit_diff(revision, f"the diff is cut: list it with limit 1, or {suggestion}", budget)


LIST_REVISIONS = ToolSpec(
    name="list_revisions",
    title="List revisions",
    description="List a document's revisions, even after it is deleted.",
    operation=history.list_revisions,
    present=_present_revisions,
    defaults={"limit": 20},
    listed={"collection": "", "key": "", "lang": "", "diff": "", "limit": "", "offset": ""},
)

RESTORE_REVISION = ToolSpec(
    name="restore_revision",
    title="Restore a revision",
    description="Write a past revision as a new one.",
    operation=history.restore_revision,
    present=present_written,
    destructive=True,
    listed={"collection": "", "key": "", "lang": "", "revision": "Omit to undo a delete."},
)


def _format_commit(commit: changes.CommitView | None) -> Json | None:
    """Keep only the subject of the message, which every change of the commit repeats."""
    if not commit:
        return None
    return commit.model_dump() | {"message": shorten(commit.message.partition("\n")[0])}


def _format_effect(effect: changes.EffectView | None, budget: int) -> Json | None:
    if not effect:
        return None
    hint = "the diff is cut: use list_revisions with limit 1"
    return fit_diff(effect.model_dump(exclude_none=True), hint, budget)


def _present_changes(request: changes.ListChanges, result: changes.ChangeList, budget: int) -> Json:
    summary = result.model_dump(exclude={"changes"}, exclude_none=True)
    items = [
        without_none(
            dict(view)
            | {"at": format_time(view.at), "commit": _format_commit(view.commit)}
            | {"effect": _format_effect(view.effect, min(SHORT_DIFF_BYTES, budget // 2))}
        )
        for view in result.changes
    ]
    direction = "before" if request.after is None else "after"
    return fit(
        {"changes": items} | summary,
        "changes",
        hint=f"the list is cut: call again with next_{direction} as {direction}",
        budget=budget,
        cursor=lambda count: {f"next_{direction}": items[count - 1]["position"]},
    )


LIST_CHANGES = ToolSpec(
    name="list_changes",
    title="List changes",
    description=(
        "List what changed, when and by whom, newest first. To catch up later, pass head as after."
    ),
    operation=changes.list_changes,
    present=_present_changes,
    defaults={"limit": 20, "group": True},
    listed={
        "collection": "Default: all.",
        "key_prefix": "",
        "since": "A revision, ISO time or age like 10m.",
        "author": "",
        "after": "",
        "before": "",
        "change_set": "List this entry's documents.",
        "limit": "",
    },
)
