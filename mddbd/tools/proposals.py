"""The tool with which a proposer follows its proposals. No tool reviews one."""

from mddbd.operations import proposals
from mddbd.tools.budget import Json, fit, longest_prefix, mark_truncated
from mddbd.tools.presenters import without_none
from mddbd.tools.spec import ToolSpec

_LISTED_BYTES = 1500


def _present(request: object, result: proposals.ProposalList, budget: int) -> Json:
    listed = list(map(_format_proposal, result.proposals))
    return fit({"proposals": listed}, "proposals", hint="only the latest are listed", budget=budget)


def _format_proposal(view: proposals.ProposalView) -> Json:
    shown = without_none(
        {
            "id": view.id,
            "status": view.status,
            "note": view.note or None,
            "reviewer": view.reviewer,
            "comment": view.comment,
        }
    )
    fields = {"collection", "key", "kind", "old_key", "status", "comment", "conflict"}
    documents = [
        document.model_dump(include=fields, exclude_none=True)
        for document in sorted(view.documents, key=lambda item: not (item.conflict or item.comment))
    ]
    shown["documents"] = longest_prefix(documents, _LISTED_BYTES)
    if len(shown["documents"]) < len(documents):
        return mark_truncated(shown, f"it has {len(documents):,} documents in all")
    return shown


MY_PROPOSALS = ToolSpec(
    name="my_proposals",
    title="My proposals",
    description=(
        "List your proposals, with each outcome and the reviewer's comment. It can also add a "
        "note to the open one, or withdraw changes."
    ),
    operation=proposals.update_proposal,
    present=_present,
    destructive=True,
)
