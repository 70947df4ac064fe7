"""The tool that moves a document or a folder."""

from mddbd.operations.documents import move
from mddbd.tools.budget import Json, fit
from mddbd.tools.change_sets import RESULT_BYTES, fit_keys
from mddbd.tools.presenters import without_none
from mddbd.tools.spec import ToolSpec


def _present_move(request: object, result: move.MoveResult, budget: int) -> Json:
    summary = result.model_dump(exclude={"rewritten"}, exclude_none=True)
    if result.change_set or result.proposal:
        warnings = [warning for document in result.rewritten for warning in document.warnings or ()]
        summary |= without_none({"warnings": [*(result.warnings or ()), *warnings] or None})
        keys = [document.key for document in result.rewritten[:budget]]
        return fit_keys(summary, "rewritten", keys, budget)
    budget = min(budget, RESULT_BYTES)
    rewritten = [
        without_none(
            {
                "key": document.key,
                "lang": None if document.lang == result.lang else document.lang,
                "warnings": document.warnings,
            }
        )
        for document in result.rewritten[:budget]
    ]
    hint = (
        f"links were corrected in {len(result.rewritten):,} other documents: "
        f"list_changes with change_set {result.revision} has them all"
    )
    return fit(summary | {"rewritten": rewritten}, "rewritten", hint=hint, budget=budget)


MOVE_DOCUMENT = ToolSpec(
    name="move_document",
    title="Move or rename",
    description=(
        "Move a document, or a folder if both keys end in /. Rewrites links, and never overwrites."
    ),
    operation=move.move_document,
    present=_present_move,
    destructive=True,
    idempotent=False,
    listed={"collection": "", "key": "", "new_key": "", "lang": ""},
)
