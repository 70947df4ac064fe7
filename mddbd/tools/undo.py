"""The tool that undoes changes. Its result reads as that of `git diff --stat`."""

from mddbd.operations import undo
from mddbd.tools.budget import Json
from mddbd.tools.change_sets import fit_documents
from mddbd.tools.presenters import key_label
from mddbd.tools.spec import ToolSpec
from storage.documents import ChangeKind


def _present(request: undo.UndoChanges, result: undo.UndoResult, budget: int) -> Json:
    summary = result.model_dump(exclude={"documents"}, exclude_none=True)
    views = result.documents[:budget]
    collections = {view.collection for view in result.documents}
    if len(collections) == 1 and not request.collection:
        summary["collection"] = views[0].collection
    documents = [
        (f"{view.collection}: " * (len(collections) > 1) + _label(view), _effect(view))
        for view in views
    ]
    return fit_documents(summary, documents, budget)


def _label(view: undo.RevertedDocument) -> str:
    path = _format_move(view.old_key, view.key) if view.old_key else view.key
    return key_label(path, [view.lang] if view.lang else ())


def _effect(view: undo.RevertedDocument) -> str:
    if view.kind is ChangeKind.ADDED:
        return "restored"
    if view.kind is ChangeKind.DELETED or not (view.lines_added or view.lines_removed):
        return view.kind.value
    return f"+{view.lines_added} -{view.lines_removed}"


def _format_move(old_key: str, new_key: str) -> str:
    """Write a move as git does, with the shared folders and name only once: `a/{b => c}/d.md`."""
    old, new = old_key.split("/"), new_key.split("/")
    start: list[str] = []
    end: list[str] = []
    while len(old) > 1 < len(new) and old[0] == new[0]:
        start.append(old.pop(0))
        del new[0]
    while old and new and old[-1] == new[-1]:
        end.insert(0, old.pop())
        del new[-1]
    changed = f"{'/'.join(old)} => {'/'.join(new)}"
    return "/".join([*start, f"{{{changed}}}", *end]) if start or end else changed


UNDO_CHANGES = ToolSpec(
    name="undo_changes",
    title="Undo changes",
    description=(
        "Reverse all changes since a point, or one change set, keeping others' later edits."
    ),
    operation=undo.undo_changes,
    present=_present,
    destructive=True,
    idempotent=False,
    listed={
        "collection": "Default: all.",
        "since": "A revision, ISO time or age like 10m.",
        "author": "As in list_changes.",
        "change_set": "",
        "dry_run": "",
    },
)
