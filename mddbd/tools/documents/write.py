"""Tools that add, update, edit and delete documents, singly or in batches."""

from mddbd.operations.documents import edit, write
from mddbd.tools.budget import Json, json_size, longest_prefix, mark_truncated
from mddbd.tools.documents.history import SHORT_DIFF_BYTES, fit_diff
from mddbd.tools.presenters import present_batch, present_written, without_none
from mddbd.tools.spec import ToolSpec

_BRIEF_DIFF_BYTES = 224
_LISTED_KEYS_BYTES = 2048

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
    """Present an edit. The model knows what it has just written, so little of that is repeated."""
    presented = without_none(dict(result))
    if result.rewritten:
        keys = [document.key for document in result.rewritten]
        listed = longest_prefix(keys, min(_LISTED_KEYS_BYTES, budget // 4))
        presented["rewritten"] = listed
        if len(listed) < len(keys):
            presented = mark_truncated(presented, f"{len(keys):,} documents are rewritten in all")
    if request.dry_run:
        return fit_diff(presented, "the diff is cut: try fewer edits at a time", budget)
    diff_bytes = SHORT_DIFF_BYTES if request.removes_unquoted_text else _BRIEF_DIFF_BYTES
    budget = min(budget, SHORT_DIFF_BYTES, json_size(presented | {"diff": ""}) + diff_bytes)
    return fit_diff(presented, "the diff is cut: see list_revisions", budget)


EDIT_DOCUMENT = ToolSpec(
    name="edit_document",
    description=(
        "Change parts of a document: text, sections or front matter properties. "
        "rename_section also rewrites all links to the heading."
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
