"""Reading one document: all of it, a section, some lines, or its outline.

Telling whether something has changed, without reading its text.

Markdown as HTML.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Annotated

from pydantic import Field

from mddbd.operations.base import Access, Mark, OperationContext, Request, Result, operation
from mddbd.operations.collections import OfCollection
from mddbd.operations.fields import (
    ContentBudget,
    DocumentRequest,
    DocumentView,
    Revision,
    SectionName,
    TextByName,
)
from mddbd.operations.hints import (
    current,
    folder_notice,
    hint_if_unknown,
    history_of,
    with_suggestion,
)
from mddbd.operations.response_budget import reserve, try_reserve
from storage.concurrency import INLINE_BYTES, offload_if
from storage.documents import Document
from storage.errors import Invalid, NotFound, TooLarge
from storage.markdown import parser, sections
from storage.markdown.sections import Section
from storage.read.documents import Selection

_Position = Annotated[int | None, Mark.BLANK_IS_ABSENT, Field(ge=1)]

_PLACEHOLDER = re.compile(r"%%(?=([^%\n]{1,256})%%)")

_INLINE_UNPARSED_BYTES = 256 * 1024
"""Counting lines and decoding cost far less than parsing, so this exceeds `INLINE_BYTES`."""

_BUDGET_PER_HEADING = 256


class GetDocument(DocumentRequest):
    section: SectionName = None

    start_line: _Position = Field(None, description="The first line to return, counting from 1.")

    end_line: _Position = Field(None, description="The last line to return.")

    start_column: _Position = Field(None, description="Where to start in the first line.")

    outline: bool = Field(
        False, description="Return the headings, with their lines and sizes, and no text."
    )

    revision: Revision = Field(None, description="Read this past revision.")

    env: TextByName = Field(
        {}, description="Each %%name%% in the text is replaced by the value of that name."
    )

    content_budget: ContentBudget = None

    """A text that may not fit in it comes with its outline."""


class Heading(Result):
    level: int

    heading: str

    """Names its section and no other."""

    start_line: int

    end_line: int

    size: int


class Excerpt(DocumentView):
    """`content_md` holds, or `outline` covers, the lines from `start_line` to `end_line`."""

    section: str | None

    start_line: int

    end_line: int

    total_lines: int

    outline: list[Heading] | None = None

    outline_depth: int | None = None

    """Set if the outline leaves out the levels below this one."""

    next_line: int | None = None

    """Set if the outline is longer than a page, and goes on from this line."""

    hint: str | None = None


@operation(Access.READ)
async def get_document(request: GetDocument, context: OperationContext) -> Excerpt:
    """Read a document, or its outline, a section, a range of its lines or a past revision."""

    notice = folder_notice(request.collection, context)

    document = await _load(request, context)

    if not try_reserve(size := document.size):
        del document  # A request that waits for memory must not hold the text meanwhile.

        await reserve(size)

        document = await _load(request, context)

    may_parse = request.section or request.outline or request.content_budget

    is_long = document.size > (INLINE_BYTES if may_parse else _INLINE_UNPARSED_BYTES)

    excerpt = await offload_if(is_long, lambda: _excerpt(request, document, context))

    skipped = context.store.folders.why_skipped(document.address)

    excerpt.hint = notice or (skipped and f"its file may differ, and is skipped since {skipped}")

    return excerpt


async def _load(request: GetDocument, context: OperationContext) -> Document:

    if request.revision is None:
        return await current(request.address, context)

    history = await history_of(request.address, context)

    return await context.store.histories.at_revision(history.latest, request.revision)


def _excerpt(request: GetDocument, document: Document, context: OperationContext) -> Excerpt:

    body = document.body or b""

    total = parser.count(body)

    every = sections.sections(body) if request.section or request.outline else None

    section = None

    if request.section:
        section = sections.find(request.section, every or [], request.start_line)

    first, last = _span(request, section, total)

    excerpt = Excerpt.of(
        document,
        content_md=None,
        section=section and section.name,
        start_line=first,
        end_line=last,
        total_lines=total,
    )

    def in_span() -> list[Section]:

        found = sections.sections(body) if every is None else every

        return [each for each in found if first <= each.start_line <= last]

    if request.outline:
        listed, most = in_span(), context.settings.max_page_size

        excerpt.outline = list(map(_heading, listed[:most]))

        if len(listed) > most:
            excerpt.next_line = listed[most].start_line

            excerpt.end_line = excerpt.next_line - 1

        return excerpt

    start = section.start if section and first == section.start_line else None

    end = len(body) if last == total else parser.start_of(body, last + 1)

    end = min(end, section.end) if section else end  # A lone CR can end one within a line.

    wanted = body[parser.start_of(body, first) if start is None else start : end]

    text = _from_column(wanted.decode(), request.start_column)

    if request.env:
        text = _fill(text, request.env, context.settings.max_document_bytes)

    excerpt.content_md = text

    budget = request.content_budget

    if budget and len(wanted) > budget // 2 and request.start_line is None:
        upper, excerpt.outline_depth = _upper_levels(in_span(), budget // _BUDGET_PER_HEADING)

        excerpt.outline = list(map(_heading, upper[:budget]))

    return excerpt


def _span(request: GetDocument, section: Section | None, total: int) -> tuple[int, int]:
    """The first and last of the lines that were asked for."""

    top, bottom = (section.start_line, section.end_line) if section else (1, total)

    first = max(request.start_line or top, top)

    if first > max(bottom, 1):
        end = f"the section ends at line {bottom:,}" if section else None

        raise Invalid(
            f"line {first:,} is past the end: {end or f'{request.address} has {total:,} lines'}"
        )

    if request.end_line is not None and request.end_line < first:
        raise Invalid(f"the range ends at line {request.end_line}, before its start at {first}")

    return first, min(request.end_line or bottom, bottom)


def _upper_levels(found: Sequence[Section], most: int) -> tuple[Sequence[Section], int | None]:
    """As many levels as come to about `most` headings, and the last of them if any is left out."""

    counts = sorted(Counter(each.level for each in found).items())

    totals = list(accumulate(count for _, count in counts))

    for (level, _), total, with_next in zip(counts, totals, totals[1:], strict=False):
        if with_next > most and total > 1:
            return [each for each in found if each.level <= level], level

    return found, None


def _heading(section: Section) -> Heading:

    return Heading(
        level=section.level,
        heading=section.name,
        start_line=section.start_line,
        end_line=section.end_line,
        size=section.end - section.start,
    )


def _from_column(text: str, column: int | None) -> str:

    if column is None or column == 1:
        return text

    if column > len(text) or "\n" in text[: column - 1]:
        raise Invalid(f"column {column:,} is past the end of the first line")

    return text[column - 1 :]


def _fill(text: str, values: Mapping[str, str], max_length: int) -> str:
    """One pass, so that a value which looks like a placeholder stays as it is."""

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


class Checksum(Result):
    collection: str

    checksum: str

    document_count: int

    hint: str | None = None


@operation(Access.READ)
async def get_document_meta(request: DocumentRequest, context: OperationContext) -> DocumentView:
    """Show a document's meta, revision, size and times, without its text."""

    try:
        return DocumentView.of(await context.store.documents.get(request.address, with_body=False))

    except NotFound as missing:
        raise await with_suggestion(missing, request.address, context) from None


@operation(Access.READ)
async def get_checksum(request: OfCollection, context: OperationContext) -> Checksum:
    """Sum up every key, language, text and meta of a collection in 8 hex digits."""

    held = await context.store.documents.collection_stats(Selection([request.collection]))

    checksum, count = (held[0].checksum, held[0].documents) if held else (0, 0)

    return Checksum(
        collection=request.collection,
        checksum=f"{checksum:08x}",
        document_count=count,
        hint=None if held else await hint_if_unknown(request.collection, context),
    )


class Render(Request):
    content_md: str = Field("", description="Markdown. Its front matter is left out.")


class RenderedHeading(Result):
    level: int

    text: str

    name: str

    """Of its section."""

    anchors: list[str]

    line: int


class Html(Result):
    html: str

    headings: list[RenderedHeading]


@operation(Access.SIGNED_IN)
async def render(request: Render, context: OperationContext) -> Html:
    """Turn Markdown into sanitised HTML, with its headings. Links stay as they are written."""

    html, sections = await context.renderer.render(request.content_md.encode())

    headings = [
        RenderedHeading(
            level=each.level,
            text=each.heading,
            name=each.name,
            anchors=list(each.anchors),
            line=each.start_line,
        )
        for each in sections
    ]

    return Html(html=html, headings=headings)
