"""The links between a collection's documents.

Giving a document another key.
"""

from typing import Annotated

from pydantic import Field

from mddbd.operations.base import (
    Access,
    Mark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.documents.write import warnings_of
from mddbd.operations.fields import (
    Collection,
    DocumentRequest,
    ExpectedRevision,
    KeyPrefix,
    Lang,
    Limit,
    Offset,
)
from mddbd.operations.hints import current, folder_notice, hint_if_unknown, with_suggestion
from storage.concurrency import map_cooperatively
from storage.db.engine import Reader
from storage.documents import DocumentRef, Move, Write, WriteResult, check_name
from storage.errors import Invalid, NotFound
from storage.links import queries
from storage.links.queries import Followed, Kind, LinkReader, Missing, Subject
from storage.write.move import writes_for


class GetLinks(Request):
    collection: Collection
    key: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, description="Leave out for the whole collection."
    )
    lang: Lang = None
    key_prefix: KeyPrefix = ""
    kind: Annotated[Kind | None, Mark.BLANK_IS_ABSENT] = Field(
        None, strict=False, description="Default: outgoing and backlinks or, with no key, broken."
    )
    limit: Limit = 100
    offset: Offset = 0


class LinkView(Result):
    key: str
    lang: str | None
    """Left out if it is the default language, which a key alone addresses. So is `to_lang`."""
    line: int
    target: str
    to_key: str | None
    to_lang: str | None
    missing: Missing | None


class Links(Result):
    """A page that is not the only one leaves out the lists of which it has nothing."""

    collection: str
    outgoing: list[LinkView] | None = None
    backlinks: list[LinkView] | None = None
    broken: list[LinkView] | None = None
    next_offset: int | None
    hint: str | None


@operation(Access.READ)
async def get_links(request: GetLinks, context: OperationContext) -> Links:
    """List the outgoing links, backlinks or broken links of a document or a collection."""
    notice = folder_notice(request.collection, context)
    subject = await _subject(request, context)
    usual = [Kind.BROKEN] if request.key is None else [Kind.OUTGOING, Kind.BACKLINKS]
    kinds = [request.kind] if request.kind else usual
    options = context.store.options
    reader = LinkReader(context.store.reader, request.collection, options)
    found, has_more = await queries.page(reader, subject, kinds, request.limit, request.offset)
    is_only_page = not request.offset and not has_more
    lists = {
        kind.value: [_view(each, options.default_language) for each in links]
        for kind, links in found.items()
        if links or is_only_page
    }
    may_be_unknown = request.key is None and not any(found.values())
    return Links(
        collection=request.collection,
        next_offset=request.offset + request.limit if has_more else None,
        hint=notice
        or (await hint_if_unknown(request.collection, context) if may_be_unknown else None),
        **lists,
    )


async def _subject(request: GetLinks, context: OperationContext) -> Subject:
    if request.key is not None:
        if request.key_prefix:
            raise Invalid("give a key or a key prefix, not both")
        return await current(DocumentRef(request.collection, request.key, request.lang), context)
    if request.lang is not None:
        raise Invalid("lang chooses a translation of one document: give its key too")
    check_name("collection", request.collection)
    return request.key_prefix


def _view(followed: Followed, default_lang: str) -> LinkView:
    link, to, missing = followed
    return LinkView(
        key=link.source.key,
        lang=None if link.source.lang == default_lang else link.source.lang,
        line=link.line,
        target=f"{link.path}#{link.anchor}" if link.anchor else link.path,
        to_key=to.key if to else None,
        to_lang=to.lang if to and to.lang != default_lang else None,
        missing=missing,
    )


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
async def move_document(request: MoveDocument, context: OperationContext) -> Moved:
    """Give a document another key, with its history, and correct the links that this affects."""
    store = context.store
    move = Move(request.address, request.new_key, expected_revision=request.expected_revision)

    async def compose(database: Reader) -> list[Write]:
        # A file that is a link is corrected with its target.
        linked = store.folders.linked_files(request.collection)
        return await writes_for(move, database, store.options, linked)

    try:
        outcomes = await store.write_together(request.collection, compose, context.caller.author)
    except NotFound as missing:
        raise await with_suggestion(missing, request.address, context) from None

    # The outcomes alone make the answer, since they are all that a receipt keeps.
    moved, *others = outcomes
    return Moved(
        collection=request.collection,
        key=moved.document.key,
        lang=moved.document.lang,
        old_key=request.key,
        revision=moved.document.revision,
        rewritten=await map_cooperatively(_rewritten, others),
        warnings=warnings_of(moved),
    )


def _rewritten(outcome: WriteResult) -> Rewritten:
    document, warnings = outcome.document, warnings_of(outcome)
    return Rewritten(
        key=document.key, lang=document.lang, revision=document.revision, warnings=warnings
    )
