"""Giving a document another key."""

from pydantic import Field

from mddbd.operations.documents.writing import warnings_of
from mddbd.operations.fields import DocumentRequest, ExpectedRevision
from mddbd.operations.lookups import with_a_way_out
from mddbd.operations.operation import Access, Result, Scope, operation
from storage.concurrency.offload import map_in_turns
from storage.engines.engine import Reader
from storage.errors import NotFound
from storage.writes import Move, Outcome, Write
from storage.writing.moving import writes_for


class MoveDocument(DocumentRequest):
    new_key: str = Field(description="The whole new key, with its folders and extension.")
    expected_revision: ExpectedRevision = None


class Rewritten(Result):
    key: str
    lang: str
    revision: int
    warnings: list[str] | None


class Moved(Result):
    collection: str
    key: str
    lang: str
    old_key: str
    revision: int
    rewritten: list[Rewritten]
    """The other documents whose links were corrected."""
    warnings: list[str] | None


@operation(Access.WRITE)
async def move_document(request: MoveDocument, scope: Scope) -> Moved:
    """Give a document another key, with its history, and correct the links that this affects."""
    store = scope.store
    move = Move(request.address, request.new_key, expected_revision=request.expected_revision)

    async def compose(database: Reader) -> list[Write]:
        # A file that is a link is corrected with its target.
        linked = store.folders.linked_files(request.collection)
        return await writes_for(move, database, store.options, linked)

    try:
        outcomes = await store.write_together(request.collection, compose, scope.caller.author)
    except NotFound as missing:
        raise await with_a_way_out(missing, request.address, scope) from None

    # The outcomes alone make the answer, since they are all that a receipt keeps.
    moved, *others = outcomes
    return Moved(
        collection=request.collection,
        key=moved.document.key,
        lang=moved.document.lang,
        old_key=request.key,
        revision=moved.document.revision,
        rewritten=await map_in_turns(_rewritten, others),
        warnings=warnings_of(moved),
    )


def _rewritten(outcome: Outcome) -> Rewritten:
    document, warnings = outcome.document, warnings_of(outcome)
    return Rewritten(
        key=document.key, lang=document.lang, revision=document.revision, warnings=warnings
    )
