"""Tools that add, update, edit and delete documents, singly or in batches."""

from mddbd.operations.documents import edit, write
from mddbd.tools.budget import Json
from mddbd.tools.documents.history import SHORT_DIFF_BYTES, fit_diff
from mddbd.tools.presenters import present_batch, present_written, without_none
from mddbd.tools.spec import ToolSpec

ADD_DOCUMENT = ToolSpec(
    name="add_document",
    description=(
        "Add a document, or replace an existing one entirely. It is searchable at once. "
        "expected_revision 0 ensures that nothing is replaced."
    ),
    operation=write.add_document,
    present=present_written,
    destructive=True,
    required=("content_md",),
    descriptions={
        "collection": "The collection's name. A new name creates a collection.",
        "lang": "The text's language, such as de. Omit for the server's default.",
        "meta": 'Metadata to filter by, as in {"tag": ["faq"]}.',
    },
)

UPDATE_DOCUMENT = ToolSpec(
    name="update_document",
    description=(
        "Replace a document's whole text, meta or TTL; omitted fields are kept. For a part of "
        "the text, use edit_document. Pass the revision that you read as expected_revision, "
        "so that no other edit is overwritten."
    ),
    operation=write.update_document,
    present=present_written,
    destructive=True,
)


def _present_edit(request: edit.EditDocument, result: edit.EditResult, budget: int) -> Json:
    """Present an edit. The model knows what it has just written, so only a dry run is long."""
    if request.dry_run:
        suggestion = "try fewer edits at a time"
    else:
        suggestion = "list_revisions with diff and limit 1 shows more"
        budget = min(budget, SHORT_DIFF_BYTES)
    return fit_diff(without_none(dict(result)), f"the diff is cut: {suggestion}", budget)


EDIT_DOCUMENT = ToolSpec(
    name="edit_document",
    description=(
        "Change a part of a document without sending the rest: replace some text, or replace, "
        "delete or add to a section. Returns the new revision and a diff."
    ),
    operation=edit.edit_document,
    present=_present_edit,
    destructive=True,
    idempotent=False,
)


def _present_deletion(request: object, result: write.DocumentDeleted, budget: int) -> Json:
    return dict(result)


DELETE_DOCUMENT = ToolSpec(
    name="delete_document",
    description="Delete a document. restore_revision undoes it.",
    operation=write.delete_document,
    present=_present_deletion,
    destructive=True,
    hidden=("purge",),
)

SET_TTL = ToolSpec(
    name="set_ttl",
    description="Set or clear a document's expiry, without creating a revision.",
    operation=write.set_ttl,
    present=present_written,
    destructive=True,
    required=("ttl",),
)

ADD_DOCUMENTS_BATCH = ToolSpec(
    name="add_documents_batch",
    description=(
        "Add or replace many documents in one commit. Valid ones are written even if others fail."
    ),
    operation=write.add_batch,
    present=present_batch,
    destructive=True,
    long_running=True,
    required=("documents",),
    unlisted=("documents.save_revision",),
)

DELETE_DOCUMENTS_BATCH = ToolSpec(
    name="delete_documents_batch",
    description="Delete many documents in one commit. restore_revision brings one back.",
    operation=write.delete_batch,
    present=present_batch,
    destructive=True,
    long_running=True,
    hidden=("purge",),
)
