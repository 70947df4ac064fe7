"""The three-way merge of an edited text with what others have written since its base revision.

An update that has a base writes such a merge. `preview_merge` shows it, with any conflicts.
"""

from functools import partial
from itertools import groupby
from typing import Annotated, NamedTuple

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Result, operation
from mddbd.operations.fields import MAX_INTEGER, DocumentRequest
from mddbd.operations.hints import get_current_document
from mddbd.operations.response_budget import reserve
from storage.concurrency import offload_if
from storage.documents import Document, DocumentRef
from storage.errors import Conflict, TooLarge
from storage.markdown.diffs import unified_diff
from storage.markdown.merge import MergeConflict, TextMerge, merge_text

_INLINE_BYTES = 16 * 1024
_CONTEXT_LINES = 2
_NAMED_LINES = 5

BaseRevision = Annotated[
    int | None,
    Field(
        ge=1,
        le=MAX_INTEGER,
        description="The revision that the text was edited from. Later changes are merged in.",
    ),
]
BaseContent = Annotated[
    str | None,
    Field(description="The text before the edit. Default: that of the base revision."),
]


class PreviewMerge(DocumentRequest):
    content_md: str = Field(description="The edited text.")
    base_revision: BaseRevision = None
    base_content_md: BaseContent = None


class ConflictView(Result):
    """Whole lines that the edit and someone else changed in different ways."""

    base: str
    ours: str
    theirs: str
    line: int
    """Where they start in the edited text."""


class MergePreview(Result):
    """A merge with the current document, which has another key if it was moved."""

    collection: str
    key: str
    lang: str
    revision: int
    current_content_md: str
    diff: str
    """The changes from the base to the current text."""
    pieces: list[str | ConflictView]
    """The merged text, with each conflict in its place."""
    has_final_newline: bool
    """If this is false, the line end of the last piece is not part of the text."""


class Merged(NamedTuple):
    current: Document
    base: bytes
    merge: TextMerge

    def require_text(self) -> bytes:
        """Return the merged text, or raise `Conflict` if the changes overlap."""
        if (text := self.merge.text) is not None:
            return text
        lines = [str(found.our_lines.start) for found in self.merge.conflicts[:_NAMED_LINES]]
        raise Conflict(
            f"nothing was written, since {self.current.ref} has changed at line "
            f"{', '.join(lines)} of your text too: read it again, then retry",
            details={"currentRevision": str(self.current.revision)},
        )


@operation(Access.READ)
async def preview_merge(request: PreviewMerge, context: OperationContext) -> MergePreview:
    """Merge an edited text with the changes since its base revision, and write nothing."""
    current, base, merge = await merge_with_current(
        request.ref, request.content_md, request.base_revision, request.base_content_md, context
    )
    size = len(base) + current.size + len(request.content_md)
    await reserve(size)

    def describe() -> MergePreview:
        pieces: list[str | ConflictView] = []
        for _, run in groupby(merge.pieces, type):
            items = list(run)
            pieces += (_to_view(item) for item in items if isinstance(item, MergeConflict))
            if text := b"".join(item for item in items if isinstance(item, bytes)):
                pieces.append(text.decode())
        return MergePreview(
            collection=current.collection,
            key=current.key,
            lang=current.lang,
            revision=current.revision,
            current_content_md=(current.body or b"").decode(),
            diff=unified_diff(base, current.body or b"", _CONTEXT_LINES),
            pieces=pieces,
            has_final_newline=merge.has_final_newline,
        )

    return await offload_if(size > _INLINE_BYTES, describe)


async def merge_with_current(
    ref: DocumentRef,
    text: str,
    base_revision: int | None,
    base_text: str | None,
    context: OperationContext,
) -> Merged:
    """Merge an edited text with its document as the caller sees it now, wherever it was moved."""
    ref.check()
    ours, base = text.encode(), None if base_text is None else base_text.encode()
    if (size := max(len(ours), len(base or b""))) > (limit := context.settings.max_document_bytes):
        raise TooLarge(
            f"the text is {size:,} bytes long, and the limit is {limit:,} (MDDB_MAX_DOCUMENT_BYTES)"
        )
    past = None
    if base_revision:
        record = (await context.store.histories.load_revisions([base_revision])).get(base_revision)
        past = record.document() if record and record.collection == ref.collection else None
        ref = await _follow_moves(ref, base_revision, past, context)
    draft = await context.open_draft(ref.collection)
    pending = draft and await draft.find(ref)
    current = pending.document if pending else await get_current_document(ref, context)
    if past and current.revision and past.number != current.number:
        raise Conflict(f"revision {base_revision} is not of {ref}: read it again, then retry")
    if base is None:
        if past is None:
            raise Conflict(
                f"the history of {ref} does not have the base revision: send the text that you "
                "began with as baseContentMd"
            )
        base = past.body or b""
    merge = partial(merge_text, base, ours, current.body or b"", keeps_insertions=True)
    return Merged(current, base, await offload_if(size + current.size > _INLINE_BYTES, merge))


async def _follow_moves(
    ref: DocumentRef, revision: int, past: Document | None, context: OperationContext
) -> DocumentRef:
    """Return the current ref of the document that was at a ref when a revision was read."""
    numbers = await context.store.log.moved_from(ref, after=revision)
    if past:
        return past.ref if past.number in numbers else ref
    moved = (await context.store.histories.load_records(numbers[:1])).values()
    return next((record.document().ref for record in moved if not record.is_ignored), ref)


def _to_view(conflict: MergeConflict) -> ConflictView:
    return ConflictView(
        base=conflict.base.decode(),
        ours=conflict.ours.decode(),
        theirs=conflict.theirs.decode(),
        line=conflict.our_lines.start,
    )
