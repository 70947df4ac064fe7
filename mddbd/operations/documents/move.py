"""Moving a document, with the links to it and from it rewritten."""

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Result, operation
from mddbd.operations.documents.write import format_warnings
from mddbd.operations.fields import (
    DocumentRequest,
    ExpectedRevision,
)
from mddbd.operations.hints import (
    with_suggestion,
)
from storage.concurrency import map_cooperatively
from storage.db.engine import Reader
from storage.documents import Move, Write, WriteResult
from storage.errors import NotFound
from storage.write.move import plan_move


class MoveDocument(DocumentRequest):
    new_key: str = Field(description="The whole new key, with its folders and extension.")
    expected_revision: ExpectedRevision = None


class RewrittenDocument(Result):
    key: str
    lang: str
    revision: int
    warnings: list[str] | None


class MoveResult(Result):
    collection: str
    key: str
    lang: str
    old_key: str
    revision: int
    rewritten: list[RewrittenDocument]
    """The other documents whose links were rewritten."""
    warnings: list[str] | None


@operation(Access.WRITE)
async def move_document(request: MoveDocument, context: OperationContext) -> MoveResult:
    """Move a document and its history to another key, and rewrite the affected links."""
    store = context.store
    move = Move(request.ref, request.new_key, expected_revision=request.expected_revision)

    async def compose(database: Reader) -> list[Write]:
        # A file that is a filesystem link is rewritten through its target.
        linked = store.folders.linked_files(request.collection)
        reader = store.link_reader(request.collection, database)
        return await plan_move(move, reader, store.parser, store.options, linked)

    try:
        results = await store.write_atomically(request.collection, compose, context.caller.author)
    except NotFound as error:
        raise await with_suggestion(error, request.ref, context) from None
    # The response is built from the write results alone, since a retry gets only those back.
    moved, *others = results
    return MoveResult(
        collection=request.collection,
        key=moved.document.key,
        lang=moved.document.lang,
        old_key=request.key,
        revision=moved.document.revision,
        rewritten=await map_cooperatively(_to_rewritten_document, others),
        warnings=format_warnings(moved),
    )


def _to_rewritten_document(result: WriteResult) -> RewrittenDocument:
    document, warnings = result.document, format_warnings(result)
    return RewrittenDocument(
        key=document.key, lang=document.lang, revision=document.revision, warnings=warnings
    )
