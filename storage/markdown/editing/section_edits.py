"""The splices that append to, prepend to, replace, delete and rename a section.

They keep what the rest of the document needs from the section (`shared_matter`). New text goes
before that, and gets a blank line wherever it would merge with its neighbor (`separators`).
"""

import re
from collections.abc import Sequence

from storage.errors import Invalid
from storage.markdown import dialects
from storage.markdown.editing.separators import (
    BLANK,
    LINE,
    LineKind,
    Splice,
    classify_line,
    with_separators,
)
from storage.markdown.editing.shared_matter import (
    content_range,
    find_content_end,
    is_ended_by_rule,
    is_only_an_anchor,
    needed_definitions,
    shared_spans,
    trailing_blocks,
)
from storage.markdown.model import BlockKind, Definition, DocumentModel
from storage.markdown.sections import Section
from storage.markdown.spans import Span

_MAX_QUOTED_LENGTH = 120

_EMPTY_ANCHOR = rb"<(?:a|span) (?:id|name)=[^<>]*?(?:/>|>[ \t]*+</\w++>)"
_HEADING_START = re.compile(rb"(?:- )?[ \t]*+(?:(?P<hashes>#{1,6})(?!\S)[ \t]*+)?")
_HTML_HEADING = re.compile(rb"(?is)<h[1-6]\b[^<>]*+>\s*+(.*?)</h[1-6]>")
_BEFORE_NAME = re.compile(rb"(?:%b[ \t]*+)*+" % _EMPTY_ANCHOR)
_AFTER_NAME = re.compile(
    rb"(?<![ \t])(?:[ \t]*+(?:(?<=[ \t])(?:#++|\^[A-Za-z0-9-]++)|<!--(?:(?!-->).)*+-->|%b"
    rb"|\{(?:/\*|:|[ ]*+(?:[#.]|id=|class=))[^{}]*+\}))*+[ \t]*+\Z" % _EMPTY_ANCHOR
)
"""What may end a heading without being its name: hashes, attributes, anchors and comments."""
_MAX_AFTER_NAME_BYTES = 1024


def append(model: DocumentModel, section: Section | None, added: DocumentModel) -> Splice:
    """Add text at the end of a section or of the document, but before its trailing matter."""
    start, end = content_range(model, section)
    adds_definitions = (
        bool(added.definitions) and not added.body[: added.definitions[0].start].strip()
    )
    content_end = find_content_end(model, section, skips_definitions=not adds_definitions)
    if section is None and content_end == end:
        return with_separators(model, Splice(end, end, added.body))
    return _insert(model, start, content_end, added.body, at_end=True)


def prepend(model: DocumentModel, section: Section | None, added: DocumentModel) -> Splice:
    """Add text under a section's heading, or after the document's front matter."""
    if section is None:
        return with_separators(model, Splice(model.content_start, model.content_start, added.body))
    return _insert(model, section.body_start, section.end, added.body, at_end=False)


def replace(model: DocumentModel, section: Section, added: DocumentModel) -> Splice:
    """Replace what is under a section's heading, and keep the blank lines around it."""
    body = model.body
    text = _without_heading(added.body, body[section.start : section.body_start])
    if not body[section.body_start : section.end].strip(BLANK):
        return _insert(model, section.body_start, section.end, text, at_end=True)
    start, end = _non_blank_span(body, section.body_start, section.end)
    if text.strip(BLANK) == body[start:end].replace(b"\r\n", b"\n").strip(BLANK):
        return Splice(start, start, b"")
    if section.level == 0:
        text = _with_block_id(text, section.name.encode(), body[start:end])
    kept = list(shared_spans(model, (start, end), added))
    supplied = added.body.strip(BLANK)
    ends_with_rule = is_ended_by_rule(added)
    for block in trailing_blocks(model, section):
        is_anchor = is_only_an_anchor(model, block)
        if (block.kind == BlockKind.RULE and not ends_with_rule) or (
            is_anchor and body[block.start : block.end].strip(BLANK) not in supplied
        ):
            kept.append((block.start, block.end))
    return with_separators(model, Splice(start, end, _join(text, body, kept)))


def delete(model: DocumentModel, section: Section) -> Splice:
    """Remove a section with its heading."""
    body, span = model.body, (section.start, section.end)
    kept = list(shared_spans(model, span, DocumentModel(b"")))
    kept += (
        (block.start, block.end)
        for block in trailing_blocks(model, section)
        if is_only_an_anchor(model, block)
    )
    text = _join(b"", body, kept)
    if text and section.end < len(body):
        text += b"\n"
    return with_separators(model, Splice(*span, text))


def rename(model: DocumentModel, section: Section, name: bytes) -> Splice:
    """Replace the name in a section's heading. Its level, syntax and explicit anchors stay."""
    if not section.level:
        raise Invalid(f"{section.name} is a block, which has no heading to rename")
    name = name.strip()
    marker = next(_HEADING_START.finditer(name))
    if marker["hashes"] and len(marker["hashes"]) == section.level:
        name = name[marker.end() :]
    elif marker["hashes"]:
        raise Invalid(
            f"the heading has level {section.level}, which a rename keeps: leave the # out of text"
        )
    if not name or b"\n" in name or b"\r" in name:
        raise Invalid("text must be the heading's new name, on one line")
    start, end = _name_span(model, section)
    kept = LINE.match(model.body, end)
    name = name.removesuffix(kept[0].strip()).rstrip() if kept else name
    return Splice(start, end, b" " * model.body.endswith(b"#", 0, start) + name)


def check_renamed(old: DocumentModel, new: DocumentModel) -> None:
    """Raise `Invalid` unless a rename left every heading a heading, and each name visible."""
    structures = ([(h.level, h.is_nested) for h in model.headings] for model in (old, new))
    names = [sum(bool(heading.text) for heading in model.headings) for model in (old, new)]
    if next(structures) != next(structures) or names[1] < names[0]:
        raise Invalid("text would not read as the heading's name: escape its markup with \\")


def check_rest_unchanged(
    old: DocumentModel, new: DocumentModel, splice: Splice, added: DocumentModel
) -> None:
    """Raise `Invalid` if new text swallows a heading or a definition, or takes another's label."""
    if not new.plain_text_reason:
        _check_later_headings(old, new, splice.end)
        _check_definitions(old, new, splice, added)


def _check_definitions(
    old: DocumentModel, new: DocumentModel, splice: Splice, added: DocumentModel
) -> None:
    replaced = {item.label for item in old.definitions if splice.start <= item.start < splice.end}
    others = {item.label: item for item in old.definitions if item.label not in replaced}
    for item in added.definitions:
        other = others.get(item.label)
        if other and _words(old, other) != _words(added, item):
            line = old.body.count(b"\n", 0, other.start) + 1
            raise Invalid(
                f"text defines [{item.label[:_MAX_QUOTED_LENGTH]}], which line {line} already "
                "defines differently: choose another label"
            )
    kept = {item.label for item in new.definitions}
    needed = {start for start, _ in needed_definitions(old, splice[:2], added)}
    for item in old.definitions:
        if item.label not in kept and (item.label in others or item.start in needed):
            raise Invalid(
                f"the definition of [{item.label[:_MAX_QUOTED_LENGTH]}] would no longer be one, "
                "since text leaves a code fence, a comment or another block open: close it"
            )


def _words(model: DocumentModel, definition: Definition) -> list[bytes]:
    return model.body[definition.start : definition.end].partition(b"]:")[2].split()


def _check_later_headings(old: DocumentModel, new: DocumentModel, end: int) -> None:
    shift = len(new.body) - len(old.body)
    starts = {heading.start for heading in new.headings if not heading.is_nested}
    for heading in old.headings:
        is_lost = heading.start >= end and heading.start + shift not in starts
        # A heading in a list item starts a section only in a document that is all an outline.
        if is_lost and not heading.is_nested and not old.body.startswith(b"- ", heading.start):
            raise Invalid(
                f"the heading {heading.text[:_MAX_QUOTED_LENGTH]!r} at line {heading.line} would "
                "no longer start a section, since text leaves a code fence, a comment or another "
                "block open: close it, or use replace to enclose that heading on purpose"
            )


def _name_span(model: DocumentModel, section: Section) -> Span:
    """Return the span of a heading's name, with any inline markup."""
    body = model.body
    heading = next(heading for heading in model.headings if heading.start == section.start)
    marker = next(_HEADING_START.finditer(body, heading.start))
    if heading.is_html:
        if not (element := _HTML_HEADING.search(body, heading.start, heading.end)):
            raise Invalid("the heading's HTML element is not closed: use replace")
        start, end = element.span(1)
    elif marker["hashes"]:
        start, end = marker.end(), next(LINE.finditer(body, marker.end())).end()
    else:
        lines = body[heading.start : heading.end].splitlines(keepends=True)
        underline = max(at for at, line in enumerate(lines) if line.strip()[:1] in (b"-", b"="))
        start, end = marker.end(), heading.start + sum(map(len, lines[:underline]))
    start = next(_BEFORE_NAME.finditer(body, start, end)).end()
    end = start + len(body[start:end].rstrip())
    ending = _AFTER_NAME.search(body, max(start, end - _MAX_AFTER_NAME_BYTES), end)
    return start, ending.start() if ending else end


def _insert(model: DocumentModel, start: int, end: int, text: bytes, *, at_end: bool) -> Splice:
    """Insert text before or after the content of a range, inside the blank lines around it."""
    if model.body[start:end].strip(BLANK):
        offset = _non_blank_span(model.body, start, end)[at_end]
    else:
        offset, text = start, b"\n" * bool(text and start < end) + text
    return with_separators(model, Splice(offset, offset, text))


def _join(text: bytes, body: bytes, spans: Sequence[Span]) -> bytes:
    """Return the text and then the spans of the body, each on lines of its own."""
    pieces, reached = [text.rstrip(b"\n") if spans else text], -1
    for start, end in sorted(spans):
        if end <= reached:
            continue
        indented = body.rfind(b"\n", 0, start) + 1
        start = start if body[indented:start].strip() else indented
        is_adjacent = reached >= 0 and body[reached:start] in (b"\n", b"\r\n")
        if any(pieces):
            pieces.append(b"\n" if is_adjacent else b"\n\n")
        pieces.append(body[start:end].rstrip(b"\r\n"))
        reached = start + len(pieces[-1])
    return b"".join(pieces) + b"\n" * bool(spans)


def _with_block_id(text: bytes, block_id: bytes, old: bytes) -> bytes:
    """Keep a block's ID on its new text, so that the links to it still work."""
    if not text.strip(BLANK) or block_id.lower() in text.lower():
        return text
    text = text.rstrip(BLANK)
    first, _, rest = text.partition(b"\n")
    had_own_line = any(line.strip() == block_id for line in old.splitlines())
    if not had_own_line and classify_line(first) is LineKind.ITEM:
        return b"%b %b%b" % (first, block_id, b"\n" + rest if rest else b"")
    is_prose = classify_line(text.rpartition(b"\n")[2]) in (LineKind.TEXT, LineKind.QUOTE)
    return text + (b" " if is_prose and not had_own_line else b"\n\n") + block_id


def _without_heading(text: bytes, heading: bytes) -> bytes:
    """Strip the section's heading from new text. Reads include it, so clients send it back."""
    lines = heading.replace(b"\r\n", b"\n").removesuffix(b"\n").split(b"\n")
    start, _ = _non_blank_span(text, 0, len(text))
    if heading.endswith(b">") and text.startswith(heading, start):  # Text may follow on its line.
        return text[start + len(heading) :].lstrip(b"\n")
    if dialects.ATTRIBUTE_LINE.match(lines[-1]) and lines[-1].strip() not in text:
        lines.pop()
    *first, under = (text[start:] + b"\n").split(b"\n", len(lines))
    if not heading or list(map(bytes.rstrip, first)) != list(map(bytes.rstrip, lines)):
        return text
    under = under[:-1]
    return under[slice(*_non_blank_span(under, 0, len(under)))] if under.strip(BLANK) else b""


def _non_blank_span(body: bytes, start: int, end: int) -> Span:
    """Return a range without its leading and trailing blank lines."""
    text = body[start:end]
    first = text.rfind(b"\n", 0, len(text) - len(text.lstrip(BLANK))) + 1
    return start + first, start + (text.find(b"\n", len(text.rstrip(BLANK))) + 1 or len(text))
