"""The tool that moves a document."""

from mddbd.operations.documents import move
from mddbd.tools.budget import Json, fit
from mddbd.tools.presenters import without_none
from mddbd.tools.spec import ToolSpec

_MOVE_RESULT_BYTES = 4 * 1024
"""The budget for a move's result, since a model seldom needs every rewritten document's name."""


def _present_move(request: object, result: move.MoveResult, budget: int) -> Json:
    summary = result.model_dump(exclude={"rewritten"}, exclude_none=True)
    budget = min(budget, _MOVE_RESULT_BYTES)
    rewritten = [without_none(dict(document)) for document in result.rewritten[:budget]]
    hint = (
        f"links were corrected in {len(result.rewritten):,} other documents: "
        f"list_changes after {result.revision} has them all"
    )
    return fit(summary | {"rewritten": rewritten}, "rewritten", hint=hint, budget=budget)


MOVE_DOCUMENT = ToolSpec(
    name="move_document",
    description=(
        "Rename or move a document, with its history. Links to it and from it are rewritten. "
        "It never overwrites."
    ),
    operation=move.move_document,
    present=_present_move,
    destructive=True,
    idempotent=False,
)
