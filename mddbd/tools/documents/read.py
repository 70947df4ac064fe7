"""Tools that read a document: its text in pieces that fit the budget, its outline, or its meta."""

from mcp_endpoint import Image
from mddbd.operations.documents import read
from mddbd.operations.fields import DocumentView
from mddbd.tools.budget import Json, json_size, longest_prefix, mark_truncated, max_fitting
from mddbd.tools.presenters import document_details, present_whole, shorten, without_none
from mddbd.tools.spec import ToolSpec


def _present_excerpt(request: read.GetDocument, result: read.DocumentContent, budget: int) -> Json:
    if result.attachment:
        details = result.attachment.model_dump(exclude={"version"})
        if result.image:
            details |= result.image.model_dump(exclude={"content"})
        if not result.size:
            return details | without_none({"hint": result.hint})
    elif request.section is None and result.start_line == 1:
        details = document_details(result, budget)
    else:  # Only a read from the start has the meta and times, so that parts do not repeat them.
        details = result.model_dump(include={"collection", "key", "lang", "revision"})
    document = details | without_none(
        {
            "section": result.section and shorten(result.section),
            "url": result.url,
            "start_line": result.start_line,
            "end_line": result.end_line,
            "total_lines": result.total_lines,
            "hint": result.hint,
        }
    )
    headings = [dict(entry) | {"heading": shorten(entry.heading)} for entry in result.outline or ()]
    if result.content_md is None:
        return _fit_outline(document, headings, result.next_line, budget)
    text = result.content_md
    if len(text) <= budget and json_size(whole := document | {"content_md": text}) <= budget:
        return whole
    if headings:
        document = _add_short_outline(document, headings, result.outline_depth, budget)
    return _fit_text(document, text, request.start_column or 1, budget)


def _fit_outline(document: Json, headings: list[Json], next_line: int | None, budget: int) -> Json:
    def page(count: int) -> Json:
        line = headings[count]["start_line"] if count < len(headings) else next_line
        outlined = document | {"outline": headings[:count]}
        if line is None:
            return outlined
        cut = outlined | {"end_line": line - 1, "next_line": line}
        return mark_truncated(cut, "the outline is cut: call again with next_line as start_line")

    return page(max(1, max_fitting(len(headings), page, budget)))


def _add_short_outline(
    document: Json, headings: list[Json], depth: int | None, budget: int
) -> Json:
    """Add the outline of a text that will be cut, in at most a third of the remaining budget."""
    shown = longest_prefix(headings, (budget - json_size(document)) // 3)
    outlined = document | {"outline": shown} if shown else document
    if len(shown) == len(headings) and depth is None:
        return outlined
    return mark_truncated(outlined, "the outline is partial: outline true gives it all")


def _fit_text(document: Json, text: str, column: int, budget: int) -> Json:
    """Add as many whole lines as fit or, if none does, the start of the first line."""
    start_line = document["start_line"]
    or_section = ", or name a section" if "outline" in document else ""

    def whole_lines(length: int) -> Json:
        kept = text[: text.rfind("\n", 0, length) + 1]
        next_line = start_line + kept.count("\n")
        cut = document | {"end_line": next_line - 1, "content_md": kept, "next_line": next_line}
        hint = f"the text is cut: call again with next_line as start_line{or_section}"
        return mark_truncated(cut, hint)

    def partial_line(length: int) -> Json:
        part = {"end_line": start_line, "content_md": text[:length], "next_line": start_line}
        return mark_truncated(
            document | part | {"next_column": column + length},
            "the line is cut: call again with next_line as start_line, and next_column as "
            "start_column",
        )

    max_length = min(len(text) - 1, budget)
    if max_length < 1:
        return document | {"content_md": text}
    page = whole_lines(max_fitting(max_length, whole_lines, budget))
    if page["content_md"]:
        return page
    first_line = text[:max_length].partition("\n")[0]
    return partial_line(max(1, max_fitting(len(first_line), partial_line, budget)))


def _images_in(result: read.DocumentContent) -> list[Image]:
    return [Image(result.image.content, result.image.media_type)] if result.image else []


GET_DOCUMENT = ToolSpec(
    name="get_document",
    description=(
        "Read a document or, preferably, only a section or a line range. A long text is "
        "truncated, and comes with its outline and next_line. outline true lists its sections. "
        "Also reads a linked image or PDF."
    ),
    operation=read.get_document,
    present=_present_excerpt,
    images=_images_in,
    hidden=("env",),
)


def _present_meta(request: object, result: DocumentView, budget: int) -> Json:
    """Present a document with REST's field names and Unix times, as MDDB does for this tool."""
    details = document_details(result, budget)
    without_times = {name: value for name, value in details.items() if "_at" not in name}
    rest_fields = {"added_at", "updated_at", "expires_at", "size"}
    return without_times | result.model_dump(include=rest_fields, by_alias=True, exclude_none=True)


GET_DOCUMENT_META = ToolSpec(
    name="get_document_meta",
    description="Get a document's meta, revision, size and timestamps, without its text.",
    operation=read.get_document_meta,
    present=_present_meta,
)

GET_CHECKSUM = ToolSpec(
    name="get_checksum",
    description="Get a collection's checksum (8 hex digits), to tell whether its contents changed.",
    operation=read.get_checksum,
    present=present_whole,
)
