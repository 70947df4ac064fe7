"""Reading one document: its text, a section, a line range, its outline or only its meta.

Collection checksums, which show whether anything changed without reading text, are here too.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Annotated, Self

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from mddbd.operations.attachments import AttachmentView, ImageContent, view_for_model
from mddbd.operations.base import Access, FieldMark, OperationContext, Result, operation
from mddbd.operations.collections.listing import CollectionRequest
from mddbd.operations.fields import (
    ContentBudget,
    DocumentRequest,
    DocumentView,
    Revision,
    SectionName,
    StringMap,
)
from mddbd.operations.hints import (
    folder_notice,
    get_current_document,
    get_history,
    hint_if_unknown,
    with_suggestion,
)
from mddbd.operations.response_budget import reserve, try_reserve
from storage.concurrency import INLINE_BYTES, offload_if
from storage.documents import Document
from storage.errors import Invalid, NotFound, TooLarge
from storage.links.embeds import Embed, inline_embeds
from storage.links.urls import PublishedSite, SectionAnchors, line_of_anchor
from storage.markdown import lines, sections
from storage.markdown.model import DocumentModel
from storage.markdown.parse import load_model
from storage.markdown.sections import Section
from storage.read.selection import Selection

_Position = Annotated[int | None, FieldMark.BLANK_IS_ABSENT, Field(ge=1)]
_PLACEHOLDER = re.compile(r"%%(?=([^%\n]{1,256})%%)")
_INLINE_UNPARSED_BYTES = 256 * 1024
"""Counting lines and decoding cost far less than an outline, so this exceeds `INLINE_BYTES`."""
_BUDGET_PER_HEADING = 256


class GetDocument(DocumentRequest):
    key: str = Field(description="The document's key, such as guides/install.md, or its url.")
    section: SectionName = None
    start_line: _Position = Field(None, description="The first line to return, counting from 1.")
    end_line: _Position = Field(None, description="The last line to return.")
    start_column: _Position = Field(
        None, description="The column at which to start in the first line."
    )
    outline: bool = Field(
        False, description="Return the headings, with their lines and sizes, and no text."
    )
    revision: Revision = Field(None, description="Read this past revision.")
    env: StringMap = Field(
        default_factory=dict,
        description="Each %%name%% in the text is replaced by the value of that name.",
    )
    include_meta: bool = Field(True, description="Repeat the front matter's fields in meta.")
    content_budget: ContentBudget = None
    """If the text may not fit in this many bytes, the result includes its outline too.

    Only a tool sets it, and for a tool the key may also name an attachment.
    """


class OutlineHeading(Result):
    level: int
    heading: str
    """A name that identifies this section uniquely."""
    start_line: int
    end_line: int
    size: int


class DocumentContent(DocumentView):
    """A document or part of one. The text or outline covers `startLine` to `endLine`."""

    section: str | None
    start_line: int
    start_column: int | None = None
    end_line: int
    total_lines: int
    url: str | None = None
    """The public URL, with the anchor of the first line's section if only a part is read."""
    outline: list[OutlineHeading] | None = None
    outline_depth: int | None = None
    """The deepest level in the outline, if deeper levels were left out."""
    next_line: int | None = None
    """The line at which the text or the outline continues, if it is cut."""
    next_column: int | None = None
    """The column at which the text continues, if it is cut within a line."""
    hint: str | None = None
    proposal: str | None = None
    """The caller's open proposal, if this is its pending text and not the live one."""
    attachment: SkipJsonSchema[AttachmentView | None] = None
    """The attachment that a tool read in place of a document, with its `image` if it has one."""
    image: SkipJsonSchema[ImageContent | None] = None
    embeds: SkipJsonSchema[list[Embed] | None] = None
    """The embeds that `cut_to` is yet to put in the text."""

    @property
    def text_lengths(self) -> list[int]:
        """The lengths of the text and of each of its embeds."""
        return [len(self.content_md or ""), *(len(embed.text) for embed in self.embeds or ())]

    def add_hint(self, hint: str | None) -> None:
        self.hint = "; ".join(filter(None, (self.hint, hint))) or None

    def cut_to(self, length: int) -> Self:
        """Return this with its embeds inlined, and at most `length` characters of each text.

        The text keeps as many whole lines as fit or, if none does, the start of the first.
        """
        if (text := self.content_md) is None or (len(text) <= length and not self.embeds):
            return self
        update: dict[str, object] = {"embeds": None}
        if len(text) > (length := max(length, 1)):
            text = text[: text.rfind("\n", 0, length) + 1 or length]
            next_line = self.start_line + text.count("\n")
            update |= {"next_line": next_line, "end_line": max(next_line - 1, self.start_line)}
            if next_line == self.start_line:
                update["next_column"] = (self.start_column or 1) + length
        text = inline_embeds(text, self.embeds or (), length)
        return self.model_copy(update=update | {"content_md": text})


class CollectionChecksum(Result):
    collection: str
    checksum: str
    document_count: int
    hint: str | None = None


@operation(Access.READ)
async def get_document(request: GetDocument, context: OperationContext) -> DocumentContent:
    """Read a document, or its outline, a section, a range of its lines or a past revision."""
    return await read_document(request, context)


async def read_document(request: GetDocument, context: OperationContext) -> DocumentContent:
    """Read a document within an operation that has checked the access to its collection."""
    notice = folder_notice(request.collection, context)
    anchor = ""
    if site := await context.store.sites.get(request.collection):
        request, anchor = await _follow_url(request, site, context)
    is_cited = site is not None and (anchor != "" or request.start_line is not None)
    with_model = bool(request.section or request.outline or is_cited)
    draft = None if request.revision else await context.open_draft(request.collection)
    pending = draft and await draft.find(request.ref)

    async def load() -> Document:
        return pending.document if pending else await _load(request, context, with_model=with_model)

    try:
        document = await load()
    except NotFound as missing:
        if request.content_budget and request.revision is None:
            return await _read_attachment(request, missing, context)
        raise
    if not with_model and _may_need_outline(request, document.size):
        with_model = True
        document = await load()
    if not try_reserve(size := document.size):
        del document  # A request that waits for memory must not hold the text meanwhile.
        await reserve(size)
        document = await load()

    def read() -> tuple[DocumentContent, str | None]:
        body = document.body or b""
        model = load_model(body, document.packed_model) if with_model else DocumentModel(body)
        section, hint = _choose_section(request, anchor, model, site)
        excerpt = _build_excerpt(request, document, model, section, context)
        if site and request.revision is None:
            line = excerpt.start_line if section or request.start_line else None
            excerpt.url = _cite(document, model, line, site)
        return excerpt, _plain_text_notice(model) or hint

    is_long = document.size > (INLINE_BYTES if with_model else _INLINE_UNPARSED_BYTES)
    excerpt, hint = await offload_if(is_long, read)
    skipped = context.store.folders.get_skip_reason(document.ref)
    notice = notice or (skipped and f"its file may differ, and is skipped since {skipped}")
    if notice or hint:
        excerpt.hint = "; ".join(filter(None, (notice, hint)))
    if draft and pending:
        excerpt.proposal = draft.proposal.id
        excerpt.add_hint(
            "this is the text that you proposed, which only you see until it is accepted"
        )
        if conflict := pending.change.conflict:
            excerpt.add_hint(
                f"it cannot be accepted, so withdraw it and start again: it {conflict}"
            )
    if not (request.include_meta or request.outline):
        excerpt.meta = document.given_meta or {}
    return excerpt


@operation(Access.READ)
async def get_document_meta(request: DocumentRequest, context: OperationContext) -> DocumentView:
    """Get a document's meta, revision, size and timestamps, without its text."""
    draft = await context.open_draft(request.collection)
    if pending := draft and await draft.find(request.ref):
        return DocumentView.from_document(pending.document, content_md=None)
    try:
        return DocumentView.from_document(
            await context.store.documents.get(request.ref, with_body=False)
        )
    except NotFound as error:
        raise await with_suggestion(error, request.ref, context) from None


@operation(Access.READ)
async def get_checksum(request: CollectionRequest, context: OperationContext) -> CollectionChecksum:
    """Get an 8-digit hex checksum of a collection's keys, languages, texts and meta."""
    stats = await context.store.documents.collection_stats(Selection([request.collection]))
    checksum, count = (stats[0].checksum, stats[0].documents) if stats else (0, 0)
    return CollectionChecksum(
        collection=request.collection,
        checksum=f"{checksum:08x}",
        document_count=count,
        hint=None if stats else await hint_if_unknown(request.collection, context),
    )


async def _follow_url(
    request: GetDocument, site: PublishedSite, context: OperationContext
) -> tuple[GetDocument, str]:
    """If the key is the URL of a page, return the request for its document, and its anchor."""
    if not (location := site.split_url(request.key)):
        return request, ""
    with suppress(NotFound):  # A crawled page may have its URL as its key.
        await context.store.documents.get(request.ref, with_body=False)
        return request, ""
    path, anchor = location
    if not (found := await context.store.sites.find(request.collection, site, path)):
        return request, ""
    return request.model_copy(update={"key": found.key, "lang": request.lang or found.lang}), anchor


async def _load(request: GetDocument, context: OperationContext, *, with_model: bool) -> Document:
    if request.revision is None:
        return await get_current_document(request.ref, context, with_model=with_model)
    history = await get_history(request.ref, context)
    past = await context.store.histories.at_revision(history.latest, request.revision)
    if not with_model:
        return past
    modelled = await context.store.documents.at_revisions([past.revision], with_model=True)
    return past._replace(packed_model=modelled[0].packed_model) if modelled else past


async def _read_attachment(
    request: GetDocument, missing: NotFound, context: OperationContext
) -> DocumentContent:
    """Read an attachment as if it were a document. A PDF's text thus has sections and lines."""
    attachment, image, text, hint = await view_for_model(request.ref, missing, context)
    key, body = attachment.key, (text or "").encode()
    stand_in = Document(0, request.collection, key, "", 0, {}, key, body, len(body), 0, 0, None)
    wanted = request if text else GetDocument(collection=request.collection, key=key)

    def read() -> DocumentContent:
        model = load_model(body, None)
        section, _ = _choose_section(wanted, "", model, None)
        return _build_excerpt(wanted, stand_in, model, section, context)

    excerpt = await offload_if(len(body) > INLINE_BYTES, read)
    excerpt.attachment, excerpt.image, excerpt.hint = attachment, image, hint
    return excerpt


def _choose_section(
    request: GetDocument, anchor: str, model: DocumentModel, site: PublishedSite | None
) -> tuple[Section | None, str | None]:
    """Return the section that the request or else its URL's anchor names, and any hint."""
    if request.section:
        return sections.find_section(request.section, model, request.start_line), None
    anchor = anchor.partition(":~:")[0]  # A text fragment follows.
    if not site or not anchor:
        return None, None
    line = None if anchor.startswith("^") else line_of_anchor(anchor, model, site.site.generator)
    if line is not None:
        above = [found for found in sections.list_sections(model) if found.start_line <= line]
        return above[-1] if above else None, None
    with suppress(NotFound, Invalid):
        return sections.find_section(f"#{anchor}", model), None
    return None, "no one section has the URL's anchor, so this is the whole page"


def _cite(
    document: Document, model: DocumentModel, line: int | None, site: PublishedSite
) -> str | None:
    anchor = SectionAnchors.from_model(model, site.site.generator).at(line) if line else ""
    return site.with_anchor(site.page_url(document), anchor)


def _plain_text_notice(model: DocumentModel) -> str | None:
    reason = model.plain_text_reason
    return reason and f"the text {reason}, so it is read as plain text, with no sections or links"


def _build_excerpt(
    request: GetDocument,
    document: Document,
    model: DocumentModel,
    section: Section | None,
    context: OperationContext,
) -> DocumentContent:
    body = model.body
    total = lines.count_lines(body)
    first, last = _line_range(request, section, total)
    excerpt = DocumentContent.from_document(
        document,
        content_md=None,
        section=section and section.name,
        start_line=first,
        end_line=last,
        total_lines=total,
        start_column=request.start_column,
    )

    def sections_in_range() -> list[Section]:
        outline = sections.list_sections(model)
        return [candidate for candidate in outline if first <= candidate.start_line <= last]

    if request.outline:
        in_range, limit = sections_in_range(), context.settings.max_page_size
        excerpt.outline = list(map(_to_heading, in_range[:limit]))
        if len(in_range) > limit:
            excerpt.next_line = in_range[limit].start_line
            excerpt.end_line = excerpt.next_line - 1
        return excerpt

    start = section.start if section and first == section.start_line else None
    end = len(body) if last == total else lines.line_offset(body, last + 1)
    end = min(end, section.end) if section else end  # A lone CR can end a section within a line.
    wanted = body[lines.line_offset(body, first) if start is None else start : end]
    text = _slice_from_column(wanted.decode(), request.start_column)
    if request.env:
        text = _substitute_placeholders(text, request.env, context.settings.max_document_bytes)
    excerpt.content_md = text
    if (budget := request.content_budget) and _may_need_outline(request, len(wanted)):
        upper, excerpt.outline_depth = _limit_depth(
            sections_in_range(), budget // _BUDGET_PER_HEADING
        )
        excerpt.outline = list(map(_to_heading, upper[:budget]))
    return excerpt


def _may_need_outline(request: GetDocument, size: int) -> bool:
    """Whether a text of this size may be cut to the budget, and so comes with its outline."""
    budget = request.content_budget
    return budget is not None and size > budget // 2 and request.start_line is None


def _line_range(request: GetDocument, section: Section | None, total: int) -> tuple[int, int]:
    """Return the first and last line that the request selects."""
    top, bottom = (section.start_line, section.end_line) if section else (1, total)
    first = max(request.start_line or top, top)
    if first > max(bottom, 1):
        end = f"the section ends at line {bottom:,}" if section else None
        raise Invalid(
            f"line {first:,} is past the end: {end or f'{request.ref} has {total:,} lines'}"
        )
    if request.end_line is not None and request.end_line < first:
        raise Invalid(f"the range ends at line {request.end_line}, before its start at {first}")
    return first, min(request.end_line or bottom, bottom)


def _limit_depth(outline: Sequence[Section], limit: int) -> tuple[Sequence[Section], int | None]:
    """Keep the top levels that total about `limit` headings.

    Also return the deepest level kept, or None if no heading was dropped.
    """
    counts = sorted(Counter(section.level for section in outline).items())
    totals = list(accumulate(count for _, count in counts))
    for (level, _), total, with_next in zip(counts, totals, totals[1:], strict=False):
        if with_next > limit and total > 1:
            return [section for section in outline if section.level <= level], level
    return outline, None


def _to_heading(section: Section) -> OutlineHeading:
    return OutlineHeading(
        level=section.level,
        heading=section.name,
        start_line=section.start_line,
        end_line=section.end_line,
        size=section.end - section.start,
    )


def _slice_from_column(text: str, column: int | None) -> str:
    if column is None or column == 1:
        return text
    if column > len(text) or "\n" in text[: column - 1]:
        raise Invalid(f"column {column:,} is past the end of the first line")
    return text[column - 1 :]


def _substitute_placeholders(text: str, values: Mapping[str, str], max_length: int) -> str:
    """Replace each %%name%% in one pass, so a value that looks like a placeholder is kept."""
    pieces: list[str] = []
    copied, length = 0, len(text)
    for match in _PLACEHOLDER.finditer(text):
        if match.start() >= copied and (value := values.get(match[1])) is not None:
            pieces += (text[copied : match.start()], value)
            copied = match.end(1) + len("%%")
            length += len(value) - (copied - match.start())
            if length > max_length:
                raise TooLarge(
                    f"env makes the text longer than {max_length:,} (MDDB_MAX_DOCUMENT_BYTES)"
                )
    return "".join(pieces) + text[copied:]
