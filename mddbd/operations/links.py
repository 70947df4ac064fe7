"""Links between documents: outgoing links, backlinks and broken links."""

from typing import Annotated

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import (
    Collection,
    KeyPrefix,
    Lang,
    Offset,
    OptionalLimit,
)
from mddbd.operations.hints import (
    folder_notice,
    get_current_document,
    hint_if_unknown,
)
from storage.documents import DocumentRef, check_name
from storage.errors import Invalid
from storage.links import queries
from storage.links.orphans import list_orphans
from storage.links.queries import LinkKind, LinkScope, MissingPart, ResolvedLink


class GetLinks(Request):
    collection: Collection
    key: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="The document's key. Omit for the whole collection."
    )
    lang: Lang = None
    key_prefix: KeyPrefix = ""
    kind: Annotated[LinkKind | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, strict=False, description="Default: outgoing and backlinks or, with no key, broken."
    )
    limit: OptionalLimit = Field(
        None, description="Maximum number of results. Default: 100, or a full page of orphans."
    )
    offset: Offset = 0
    default_link_limit: Annotated[int, FieldMark.INTERNAL] = 100


class LinkView(Result):
    key: str
    lang: str | None
    """Omitted, like `to_lang`, for the default language, which a key alone addresses."""
    line: int
    target: str
    to_key: str | None
    to_lang: str | None
    missing: MissingPart | None


class LinkList(Result):
    """A page of links. If there are several pages, each omits the lists that it leaves empty."""

    collection: str
    outgoing: list[LinkView] | None = None
    backlinks: list[LinkView] | None = None
    broken: list[LinkView] | None = None
    orphans: list[str] | None = None
    """The keys that no other document links to."""
    next_offset: int | None
    hint: str | None


@operation(Access.READ)
async def get_links(request: GetLinks, context: OperationContext) -> LinkList:
    """List outgoing links, backlinks or broken links, or the documents with no backlink."""
    if request.kind is LinkKind.ORPHANS:
        return await _list_orphans(request, context)
    notice = folder_notice(request.collection, context)
    subject = await _resolve_subject(request, context)
    default_kinds = (
        [LinkKind.BROKEN] if request.key is None else [LinkKind.OUTGOING, LinkKind.BACKLINKS]
    )
    kinds = [request.kind] if request.kind else default_kinds
    options = context.store.options
    await context.store.rederiver.complete([request.collection])
    reader = context.store.link_reader(request.collection)
    limit = request.limit or request.default_link_limit
    links_by_kind, has_more = await queries.list_links(
        reader, subject, kinds, limit, request.offset
    )
    is_only_page = not request.offset and not has_more
    lists = {
        kind.value: [_to_link_view(link, options.default_language) for link in links]
        for kind, links in links_by_kind.items()
        if links or is_only_page
    }
    may_be_unknown = request.key is None and not any(links_by_kind.values())
    return LinkList(
        collection=request.collection,
        next_offset=request.offset + limit if has_more else None,
        hint=notice
        or (await hint_if_unknown(request.collection, context) if may_be_unknown else None),
        **lists,
    )


async def _list_orphans(request: GetLinks, context: OperationContext) -> LinkList:
    if request.key is not None:
        raise Invalid("orphans are listed for a collection or a key prefix: leave out the key")
    await _resolve_subject(request, context)
    notice = folder_notice(request.collection, context)
    await context.store.rederiver.complete([request.collection])
    reader = context.store.link_reader(request.collection)
    end = request.offset + (request.limit or context.settings.max_page_size)
    keys = await list_orphans(reader, request.key_prefix, end + 1)
    return LinkList(
        collection=request.collection,
        orphans=keys[request.offset : end],
        next_offset=end if len(keys) > end else None,
        hint=notice or (None if keys else await hint_if_unknown(request.collection, context)),
    )


async def _resolve_subject(request: GetLinks, context: OperationContext) -> LinkScope:
    if request.key is not None:
        if request.key_prefix:
            raise Invalid("give a key or a key prefix, not both")
        return await get_current_document(
            DocumentRef(request.collection, request.key, request.lang), context
        )
    if request.lang is not None:
        raise Invalid("lang chooses a translation of one document: give its key too")
    check_name("collection", request.collection)
    return request.key_prefix


def _to_link_view(followed: ResolvedLink, default_lang: str) -> LinkView:
    link, target, missing = followed
    return LinkView(
        key=link.source.key,
        lang=None if link.source.lang == default_lang else link.source.lang,
        line=link.line,
        target=link.destination,
        to_key=target.key if target else None,
        to_lang=target.lang if target and target.lang not in ("", default_lang) else None,
        missing=missing,
    )
