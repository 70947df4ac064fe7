"""The tool that replaces text in many documents."""

from rapidfuzz.distance import Prefix

from mddbd.operations import replace
from mddbd.tools.budget import Json
from mddbd.tools.change_sets import fit_documents
from mddbd.tools.presenters import key_label
from mddbd.tools.spec import ToolSpec

_LEADING_CHARACTERS = 25
_LINE_CHARACTERS = 80


def _present(request: replace.ReplaceText, result: replace.ReplaceResult, budget: int) -> Json:
    summary = result.model_dump(exclude={"documents", "collection"}, exclude_none=True)
    labeled = [
        (key_label(view.key, [view.lang] if view.lang else ()), view) for view in result.documents
    ]
    if diffs := {label: _excerpt(view.diff) for label, view in labeled if view.diff}:
        summary["diffs"] = diffs
    return fit_documents(summary, [(label, view.matches) for label, view in labeled], budget)


def _excerpt(diff: str) -> str:
    """Cut a diff to its first removed and added line, and these to the part where they differ."""
    header, *lines = diff.split("\n@@ ")[0].split("\n")
    first = {line[0]: line[1:].rstrip("\r") for line in reversed(lines) if line}
    pair = {sign: first[sign] for sign in "-+" if sign in first}
    shared = Prefix.similarity(*pair.values()) if len(pair) == 2 else 0
    start = max(0, shared - _LEADING_CHARACTERS)
    end = start + _LINE_CHARACTERS
    excerpts = (
        f"{sign}{'…' * (start > 0)}{line[start:end]}{'…' * (len(line) > end)}"
        for sign, line in pair.items()
    )
    return "\n".join([header, *excerpts])


REPLACE_TEXT = ToolSpec(
    name="replace_text",
    title="Replace everywhere",
    description=("Replace every match in many documents, all or none. Scope as in grep_documents."),
    operation=replace.replace_text,
    present=_present,
    destructive=True,
    idempotent=False,
    listed={
        "collection": "",
        "find": "",
        "text": "With regex, $1 is a group.",
        "regex": "",
        "ignore_case": "",
        "key_prefix": "",
        "glob": "",
        "filter": "",
        "dry_run": "",
    },
)
