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
    title="Add a document",
    description="Add a document, or replace one entirely.",
    operation=write.add_document,
    present=present_written,
    destructive=True,
    required=("content_md",),
    listed={
        "collection": "A new name creates one.",
        "key": "Such as guides/install.md.",
        "content_md": "Front matter becomes meta.",
        "lang": "",
        "meta": "",
        "expected_revision": "0: fail if it exists.",
    },
)

UPDATE_DOCUMENT = ToolSpec(
    name="update_document",
    title="Update a document",
    description="Replace a document's whole text, meta or TTL. For a part, use edit_document.",
    operation=write.update_document,
    present=present_written,
    destructive=True,
    listed={
        "collection": "",
        "key": "",
        "lang": "",
        "content_md": "",
        "meta": "All that is not in front matter.",
        "ttl": "Seconds. 0: never.",
        "expected_revision": "Fail unless at this revision.",
    },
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
    title="Edit a document",
    description=(
        "Change parts of a document, in order, all or none. rename_section also rewrites "
        "links to the heading."
    ),
    operation=edit.edit_document,
    present=_present_edit,
    destructive=True,
    idempotent=False,
    listed={
        "collection": "",
        "key": "",
        "lang": "",
        "edits": "",
        "edits.action": "replace_section keeps the heading. append can create the document.",
        "edits.section": "Default: the whole document.",
        "edits.find": "For replace: exact text that occurs once, unless all.",
        "edits.text": "The new text or heading.",
        "edits.all": "",
        "edits.name": "A front matter property.",
        "edits.value": "Or put a list, number or boolean in text, as JSON.",
        "expected_revision": "Fail unless at this revision.",
        "dry_run": "",
    },
)


def _present_deletion(request: object, result: write.DocumentDeleted, budget: int) -> Json:
    return result.model_dump(exclude={"proposal", "message"})


DELETE_DOCUMENT = ToolSpec(
    name="delete_document",
    title="Delete a document",
    description="Delete a document. restore_revision undoes it.",
    operation=write.delete_document,
    present=_present_deletion,
    destructive=True,
    hidden=("purge",),
    listed={"collection": "", "key": "", "lang": "", "expected_revision": ""},
)

SET_TTL = ToolSpec(
    name="set_ttl",
    title="Set a TTL",
    description="Set or clear a document's expiry, without creating a revision.",
    operation=write.set_ttl,
    present=present_written,
    destructive=True,
    required=("ttl",),
)

ADD_DOCUMENTS_BATCH = ToolSpec(
    name="add_documents_batch",
    title="Add many documents",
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
    title="Delete many documents",
    description="Delete many documents in one commit. restore_revision brings one back.",
    operation=write.delete_batch,
    present=present_batch,
    destructive=True,
    long_running=True,
    hidden=("purge",),
)
