"""Tools that read documents: their texts in pieces that fit the budget, outlines, or meta."""

from collections.abc import Callable, Sequence

import orjson

from mcp_endpoint import Image
from mddbd.operations.documents import read
from mddbd.operations.documents.batch_read import (
    DocumentParts,
    FailedPart,
    GetDocuments,
    get_documents,
)
from mddbd.operations.fields import DocumentView
from mddbd.tools.budget import Json, json_size, longest_prefix, mark_truncated, max_fitting
from mddbd.tools.presenters import document_details, present_whole, shorten, without_none
from mddbd.tools.spec import ToolSpec

_MIN_SHARE = 200
"""The last parts are left out, rather than cut every text to fewer characters than this."""
_MAX_ERROR_LENGTH = 600
_TITLE_REACH = 2000
"""A title that is within this many characters of a text's start is not repeated beside it."""


def _present_read(
    request: GetDocuments, result: read.DocumentContent | DocumentParts, budget: int
) -> Json:
    def present(budget: int) -> Json:
        if isinstance(result, DocumentParts):
            return _present_parts(request, result.documents, budget)
        return _present_excerpt(request, result, budget)

    return _fit_characters(present, request.max_chars, budget)


def _fit_characters(present: Callable[[int], Json], limit: int | None, budget: int) -> Json:
    """Lower a budget of bytes until the result also keeps to a limit of characters."""
    while True:
        presented = present(budget)
        if not limit or budget <= limit:
            return presented
        encoded = orjson.dumps(presented)
        if (length := len(encoded.decode())) <= limit:
            return presented
        budget = max(limit, min(len(encoded) * limit // length, budget * 19 // 20))


def _describe(request: GetDocuments, result: read.DocumentContent, budget: int) -> Json:
    """Return what a model needs besides the text, and nothing that the text or key already says."""
    if result.attachment:
        details = result.attachment.model_dump(exclude={"version"})
        if result.image:
            details |= result.image.model_dump(exclude={"content"})
        if not result.size:
            return details | without_none({"hint": result.hint})
    elif request.include_meta:
        details = document_details(result, budget)
    elif result.section is None and result.start_line == 1:
        details = document_details(result, budget)
        is_known = (
            result.title in result.key or result.title in (result.content_md or "")[:_TITLE_REACH]
        )
        is_needed = {"id": False, "added_at": False, "title": not is_known, "meta": result.meta}
        details = {name: value for name, value in details.items() if is_needed.get(name, True)}
    else:  # Only a read from the start has the meta and times, so that parts do not repeat them.
        details = result.model_dump(include={"collection", "key", "lang", "revision"})
    details |= without_none(
        {
            "section": result.section and shorten(result.section),
            "url": result.url,
            "start_line": result.start_line,
            "end_line": result.end_line,
            "total_lines": result.total_lines,
        }
    )
    hints = filter(None, (details.get("hint"), result.hint))
    return details | without_none({"hint": "; ".join(hints) or None})


def _present_excerpt(request: GetDocuments, result: read.DocumentContent, budget: int) -> Json:
    document = _describe(request, result, budget)
    if result.attachment and not result.size:
        return document
    headings = _format_outline(result)
    if result.content_md is None:
        return _fit_outline(document, headings, result.next_line, budget)
    longest = max(result.text_lengths)
    if longest <= budget and json_size(whole := document | _text_of(result, longest)) <= budget:
        return whole
    if headings:
        document = _add_short_outline(document, headings, result.outline_depth, budget)

    def page(length: int) -> Json:
        cut = document | _text_of(result, length)
        if "next_column" in cut:
            hint = (
                "the line is cut: call again with next_line as start_line, and next_column as "
                "start_column"
            )
        elif "next_line" in cut:
            or_section = ", or name a section" if "outline" in document else ""
            hint = f"the text is cut: call again with next_line as start_line{or_section}"
        else:
            hint = "an embed is cut"
        return mark_truncated(cut, hint) if length < longest else cut

    first_line = result.content_md.find("\n") + 1
    # A whole first line can fit where its start does not, since that has the longer hint.
    shortest = (
        first_line if 0 < first_line <= budget and json_size(page(first_line)) <= budget else 1
    )
    extra = max_fitting(min(longest, budget) - shortest, lambda n: page(shortest + n), budget)
    return page(shortest + extra)


def _text_of(result: read.DocumentContent, length: int) -> Json:
    cut = result.cut_to(length)
    if not cut.next_line:
        return {"content_md": cut.content_md}
    shown = {"content_md", "end_line", "next_line", "next_column"}
    return cut.model_dump(include=shown, exclude_none=True)


def _present_parts(
    request: GetDocuments, parts: Sequence[read.DocumentContent | FailedPart], budget: int
) -> Json:
    """Give every text, embed and outline the same maximum length, as great as the budget allows."""
    entries = [_part_builder(request, part, budget // len(parts)) for part in parts]
    sizes = [_part_length(part) for part in parts]

    def page(count: int, length: int) -> Json:
        shown: Json = {"documents": [entry(length) for entry in entries[:count]]}
        if max(sizes[:count]) > length:
            hint = "parts are cut to equal shares: read a key again with next_line as start_line"
            shown = mark_truncated(shown, hint)
        if count < len(parts):
            shown = mark_truncated(shown, f"ask again for the last {len(parts) - count} parts")
        return shown

    count = max(1, max_fitting(len(parts), lambda count: page(count, _MIN_SHARE), budget))
    longest = min(max(sizes[:count]), budget)
    return page(count, max_fitting(longest, lambda length: page(count, length), budget))


def _part_length(part: read.DocumentContent | FailedPart) -> int:
    if isinstance(part, FailedPart):
        return 0
    return json_size(_format_outline(part)) if part.content_md is None else max(part.text_lengths)


def _part_builder(
    request: GetDocuments, part: read.DocumentContent | FailedPart, meta_budget: int
) -> Callable[[int], Json]:
    """Return a function that presents one of several parts, cut to a length."""
    if isinstance(part, FailedPart):
        failure = {"key": shorten(part.key), "section": part.section and shorten(part.section)}
        return lambda length: without_none(failure) | {"error": part.error[:_MAX_ERROR_LENGTH]}
    described = _describe(request, part, meta_budget)
    omitted = {"collection", "updated_at", "total_lines", "lang"}
    if (part.start_line, part.end_line) == (1, part.total_lines):
        omitted |= {"start_line", "end_line"}
    entry = {name: value for name, value in described.items() if name not in omitted}
    if part.attachment and not part.size:
        return lambda length: entry
    if part.content_md is None:
        headings, overhead = _format_outline(part), json_size(entry | {"outline": 0}) - 1
        return lambda length: _fit_outline(entry, headings, part.next_line, overhead + length)
    return lambda length: entry | _text_of(part, length)


def _format_outline(result: read.DocumentContent) -> list[Json]:
    return [dict(entry) | {"heading": shorten(entry.heading)} for entry in result.outline or ()]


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


def _images_in(result: read.DocumentContent | DocumentParts) -> list[Image]:
    image = None if isinstance(result, DocumentParts) else result.image
    return [Image(image.content, image.media_type)] if image else []


GET_DOCUMENT = ToolSpec(
    name="get_document",
    title="Read",
    description=(
        "Read documents or, preferably, only sections or lines. Also reads a linked image or PDF."
    ),
    operation=get_documents,
    present=_present_read,
    images=_images_in,
    defaults={"include_meta": False, "by_name": True},
    plugin_defaults={"include_meta": True},
    hidden=("env",),
    listed={
        "collection": "",
        "key": "A key, title, alias or url.",
        "keys": "Several. Each may end in #heading.",
        "section": "A heading, A > B, #anchor or ^block.",
        "sections": "",
        "start_line": "",
        "end_line": "",
        "outline": "Only the headings.",
        "expand_embeds": "",
        "lang": "If the key has translations.",
        "revision": "A past one.",
        "max_chars": "",
    },
)


def _present_meta(request: object, result: DocumentView, budget: int) -> Json:
    """Present a document with REST's field names and Unix times, as MDDB does for this tool."""
    details = document_details(result, budget)
    without_times = {name: value for name, value in details.items() if "_at" not in name}
    rest_fields = {"added_at", "updated_at", "expires_at", "size"}
    return without_times | result.model_dump(include=rest_fields, by_alias=True, exclude_none=True)


GET_DOCUMENT_META = ToolSpec(
    name="get_document_meta",
    title="Get a document's meta",
    description="Get a document's meta, revision, size and timestamps, without its text.",
    operation=read.get_document_meta,
    present=_present_meta,
)

GET_CHECKSUM = ToolSpec(
    name="get_checksum",
    title="Get a checksum",
    description="Get a collection's checksum (8 hex digits), to tell whether its contents changed.",
    operation=read.get_checksum,
    present=present_whole,
)
