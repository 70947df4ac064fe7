"""Rendering of Markdown as HTML, with its links resolved as in a document of a collection."""

from typing import Annotated

from pydantic import Field

from mddbd.operations.attachments import open_links
from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import Lang
from storage.documents import DocumentRef, check_name
from storage.errors import Invalid, NotFound
from storage.links.targets import LinkTarget
from storage.rendering.resolve import UNSAVED, PageResolver
from storage.rendering.types import Page, RenderRequest


class RenderMarkdown(Request):
    content_md: str = Field("", description="The Markdown to render. Its front matter is left out.")
    collection: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="Resolve links and embeds here. Without it, they stay as written."
    )
    key: str = Field("", description="The key that links start from. It need not exist.")
    lang: Lang = None
    anchor: str = Field("", description="A link's anchor, whose element becomes targetId.")
    line: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, ge=1, le=2**31, description="A line of the text, whose element becomes targetId."
    )


class RenderedHeading(Result):
    level: int
    text: str
    name: str
    """The name of the heading's section."""
    anchors: list[str]
    line: int
    index: int
    """The number of headings above it, including those in quotes and the like."""
    id: str | None
    """The ID of the heading's element, if the request has a collection."""


class RenderedMarkdown(Result):
    html: str
    headings: list[RenderedHeading]
    target_id: str | None
    """The ID of the element at the request's anchor or line."""


@operation(Access.READ)
async def render(request: RenderMarkdown, context: OperationContext) -> RenderedMarkdown:
    """Render Markdown as sanitized HTML, and list its headings."""
    page = await _resolve(request, context)
    rendered = await context.renderer.render(RenderRequest(page, request.anchor, request.line))
    headings = [
        RenderedHeading(
            level=entry.level,
            text=entry.text,
            name=entry.name,
            anchors=list(entry.anchors),
            line=entry.line,
            index=entry.position,
            id=entry.element_id,
        )
        for entry in rendered.outline
    ]
    return RenderedMarkdown(html=rendered.html, headings=headings, target_id=rendered.target_id)


async def _resolve(request: RenderMarkdown, context: OperationContext) -> Page:
    body, collection = request.content_md.encode(), request.collection
    if collection is None:
        if request.key or request.anchor or request.line:
            raise Invalid("key, anchor and line need a collection")
        return Page(body)
    check_name("collection", collection)
    ref = DocumentRef(collection, request.key, request.lang)
    try:
        source = LinkTarget.from_document(await context.store.documents.get(ref, with_body=False))
    except (Invalid, NotFound):  # An editor's preview may have a key that is still being typed.
        source = LinkTarget(UNSAVED, ref.key, ref.lang or context.store.options.default_language)
    links = await open_links(collection, context)
    resolver = PageResolver(context.store.reader, collection, links, context.renderer.scan)
    return await resolver.resolve(body, source)
