"""The splices that append to, prepend to, replace, delete and rename a section.

A section's lines can hold things that belong to the rest of the document: definitions that other
sections use, MDX imports, tags whose partners lie outside it, and a plugin's settings. Edits keep
those. New text goes before them, and gets a blank line wherever it would merge with its neighbor.
"""

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from storage.errors import Invalid
from storage.markdown import dialects
from storage.markdown.builder import normalize_label
from storage.markdown.model import Block, BlockKind, Definition, DocumentModel
from storage.markdown.sections import Section
from storage.markdown.spans import Span, SpanSet

_BLANK = b" \t\r\n"
_BRACKETED = re.compile(rb"\[((?:\\.|[^\[\]\\]){1,1000}+)\]")
_LINE = re.compile(rb"[^\r\n]*+")
_MAX_QUOTED_LENGTH = 120

_MDX_DECLARATION = re.compile(
    rb"import\s(?P<names>[^'\"]*?)\sfrom\s|export (?:const|function) (?P<name>\w++)"
)
_MDX_USE = re.compile(rb"[<{]\s*+(\w++)")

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


class Splice(NamedTuple):
    """A byte range, and the text that replaces it."""

    start: int
    end: int
    text: bytes


class _Line(Enum):
    """What a line is, as far as that decides whether it merges with the next."""

    SELF_CONTAINED = auto()
    """A blank line, an ATX heading or a code fence."""
    UNDERLINE = auto()
    """A thematic break of hyphens, or the underline of a heading."""
    ITEM = auto()
    QUOTE = auto()
    HTML = auto()
    DEFINITION = auto()
    INDENTED = auto()
    ROW = auto()
    TEXT = auto()


_LINE_PATTERN = re.compile(
    rb"(?P<SELF_CONTAINED>\s*+\Z| {0,3}#{1,6}(?:\s|\Z)|\s*+(?:```|~~~))"
    rb"|(?P<UNDERLINE> {0,3}(?:-++|=++)\s*+\Z)"
    rb"|(?P<ITEM>\s*+(?:[-*+]|\d{1,9}[.)])\s)"
    rb"|(?P<QUOTE> {0,3}>)"
    rb"|(?P<HTML>\s*+<[/!A-Za-z])"
    rb"|(?P<DEFINITION> {0,3}\[[^\[\]]++\]:)"
    rb"|(?P<INDENTED>[ \t])"
    rb"|(?P<ROW>\||.*? \| )"
    rb"|(?P<TEXT>)"
)

_MAY_FOLLOW = {
    _Line.ITEM: {_Line.ITEM, _Line.INDENTED},
    _Line.INDENTED: {_Line.ITEM, _Line.INDENTED},
    _Line.QUOTE: {_Line.QUOTE},
    _Line.DEFINITION: {_Line.DEFINITION, _Line.INDENTED},
    _Line.ROW: {_Line.ROW},
    _Line.TEXT: {_Line.TEXT, _Line.ITEM, _Line.QUOTE, _Line.INDENTED},
}
"""The lines that can directly follow each kind of line, besides self-contained ones."""

_MDX_LINE = re.compile(rb"""import .*['"{];?\s*+\Z|export (?:const|default|function) """)
"""An import or export, which MDX reads only with blank lines around it."""
_ENDS_WITH_BLOCK_ID = re.compile(rb"(?<!\S)\^[A-Za-z0-9-]++\s*+\Z")


def append(model: DocumentModel, section: Section | None, added: DocumentModel) -> Splice:
    """Add text at the end of a section or of the document, but before its trailing matter."""
    start, end = _content_range(model, section)
    adds_definitions = (
        bool(added.definitions) and not added.body[: added.definitions[0].start].strip()
    )
    content_end = _content_end(model, section, skips_definitions=not adds_definitions)
    if section is None and content_end == end:
        return _with_separators(model, Splice(end, end, added.body))
    return _insert(model, start, content_end, added.body, at_end=True)


def prepend(model: DocumentModel, section: Section | None, added: DocumentModel) -> Splice:
    """Add text under a section's heading, or after the document's front matter."""
    if section is None:
        return _with_separators(model, Splice(model.content_start, model.content_start, added.body))
    return _insert(model, section.body_start, section.end, added.body, at_end=False)


def replace(model: DocumentModel, section: Section, added: DocumentModel) -> Splice:
    """Replace what is under a section's heading, and keep the blank lines around it."""
    body = model.body
    text = _without_heading(added.body, body[section.start : section.body_start])
    if not body[section.body_start : section.end].strip(_BLANK):
        return _insert(model, section.body_start, section.end, text, at_end=True)
    start, end = _non_blank_span(body, section.body_start, section.end)
    if text.strip(_BLANK) == body[start:end].replace(b"\r\n", b"\n").strip(_BLANK):
        return Splice(start, start, b"")
    if section.level == 0:
        text = _with_block_id(text, section.name.encode(), body[start:end])
    kept = list(_shared_spans(model, (start, end), added))
    supplied = added.body.strip(_BLANK)
    ends_with_rule = _ends_with_rule(added)
    for block in _trailing_blocks(model, section):
        is_anchor = _is_only_an_anchor(model, block)
        if (block.kind == BlockKind.RULE and not ends_with_rule) or (
            is_anchor and body[block.start : block.end].strip(_BLANK) not in supplied
        ):
            kept.append((block.start, block.end))
    return _with_separators(model, Splice(start, end, _join(text, body, kept)))


def delete(model: DocumentModel, section: Section) -> Splice:
    """Remove a section with its heading."""
    body, span = model.body, (section.start, section.end)
    kept = list(_shared_spans(model, span, DocumentModel(b"")))
    kept += (
        (block.start, block.end)
        for block in _trailing_blocks(model, section)
        if _is_only_an_anchor(model, block)
    )
    text = _join(b"", body, kept)
    if text and section.end < len(body):
        text += b"\n"
    return _with_separators(model, Splice(*span, text))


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
    kept = _LINE.match(model.body, end)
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
    needed = {start for start, _ in _needed_definitions(old, splice[:2], added)}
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
        start, end = marker.end(), next(_LINE.finditer(body, marker.end())).end()
    else:
        lines = body[heading.start : heading.end].splitlines(keepends=True)
        underline = max(at for at, line in enumerate(lines) if line.strip()[:1] in (b"-", b"="))
        start, end = marker.end(), heading.start + sum(map(len, lines[:underline]))
    start = next(_BEFORE_NAME.finditer(body, start, end)).end()
    end = start + len(body[start:end].rstrip())
    ending = _AFTER_NAME.search(body, max(start, end - _MAX_AFTER_NAME_BYTES), end)
    return start, ending.start() if ending else end


def _content_range(model: DocumentModel, section: Section | None) -> Span:
    return (section.body_start, section.end) if section else (model.content_start, len(model.body))


def _insert(model: DocumentModel, start: int, end: int, text: bytes, *, at_end: bool) -> Splice:
    """Insert text before or after the content of a range, inside the blank lines around it."""
    if model.body[start:end].strip(_BLANK):
        offset = _non_blank_span(model.body, start, end)[at_end]
    else:
        offset, text = start, b"\n" * bool(text and start < end) + text
    return _with_separators(model, Splice(offset, offset, text))


def _content_end(model: DocumentModel, section: Section | None, *, skips_definitions: bool) -> int:
    """Return the offset at which the trailing matter of a section or the document starts."""
    _, end = _content_range(model, section)
    definitions = _definition_spans(model)
    is_last = True
    for block in _trailing_blocks(model, section):
        if block.start in definitions and not skips_definitions:
            break
        # A rule that ends the document separates nothing yet, so it is part of the content.
        if block.kind == BlockKind.RULE and is_last and end == len(model.body):
            break
        end, is_last = block.start, False
    return end


def _trailing_blocks(model: DocumentModel, section: Section | None) -> Iterator[Block]:
    """Yield, from the last, the blocks at the end of a section that are not its own content."""
    if section and section.level == 0:
        return
    start, end = _content_range(model, section)
    definitions = _definition_spans(model)
    unpaired = SpanSet(_unpaired_tags(model, (start, end)))
    for block in reversed([block for block in model.blocks() if start <= block.start < end]):
        is_markup = block.kind != BlockKind.HEADING and (
            block.kind == BlockKind.MARKUP or not model.visible_text(block.start, block.end).strip()
        )
        if not (
            block.start in definitions
            or (block.kind == BlockKind.RULE and block.depth == 0)
            or _applies_to_document(model, block)
            or (is_markup and unpaired.overlaps(block.start, block.end))
            or _is_only_an_anchor(model, block)
        ):
            return
        yield block


def _ends_with_rule(model: DocumentModel) -> bool:
    """Whether a rule comes after all of a text's prose."""
    definitions = _definition_spans(model)
    for block in reversed(list(model.blocks())):
        if block.kind == BlockKind.RULE:
            return True
        is_prose = block.kind != BlockKind.MARKUP and block.start not in definitions
        if is_prose and model.visible_text(block.start, block.end).strip():
            break
    return False


def _definition_spans(model: DocumentModel) -> SpanSet:
    return SpanSet((definition.start, definition.end) for definition in model.definitions)


def _applies_to_document(model: DocumentModel, block: Block) -> bool:
    """Whether a block applies to the whole document: a plugin's settings, or included links."""
    if block.kind == BlockKind.MARKUP:
        return bool(dialects.INCLUDED_DEFINITIONS.match(model.body, block.start, block.end))
    is_comment = block.kind == BlockKind.COMMENT
    return is_comment and bool(dialects.SETTINGS_COMMENT.match(model.body, block.start))


def _is_only_an_anchor(model: DocumentModel, block: Block) -> bool:
    """Whether a block is an empty HTML anchor above a heading, and so names that heading."""
    if not dialects.ANCHOR_LINES.fullmatch(model.body, block.start, block.end):
        return False
    index = bisect_left(model.headings, block.end, key=lambda heading: heading.start)
    return (
        index < len(model.headings)
        and not model.body[block.end : model.headings[index].start].strip()
    )


def _unpaired_tags(model: DocumentModel, span: Span) -> Iterator[Span]:
    """Yield the tags in a span whose partners lie outside it."""
    start, end = span
    for opening_start, opening_end, closing_start, closing_end in model.tag_pairs:
        if opening_start < start <= closing_start < end:
            yield closing_start, closing_end
        elif start <= opening_start < end <= closing_start:
            yield opening_start, opening_end


def _shared_spans(model: DocumentModel, span: Span, added: DocumentModel) -> Iterator[Span]:
    """Yield what the rest of the document needs from a span, unless the new text supplies it."""
    yield from _needed_definitions(model, span, added)
    yield from _needed_imports(model, span, added)
    if not any(_applies_to_document(added, block) for block in added.blocks()):
        for block in model.blocks():
            if span[0] <= block.start < span[1] and _applies_to_document(model, block):
                yield block.start, block.end
    paired = Counter(
        added.body[start:end] for pair in added.tag_pairs for start, end in (pair[:2], pair[2:])
    )
    spare: dict[bytes, int] = {}
    for start, end in sorted(set(_unpaired_tags(model, span))):
        tag = model.body[start:end].replace(b"\r\n", b"\n").rstrip()
        if tag not in spare:
            spare[tag] = added.body.count(tag) - paired[tag]
        spare[tag] -= 1
        if spare[tag] < 0:
            yield start, end


def _needed_definitions(model: DocumentModel, span: Span, added: DocumentModel) -> Iterator[Span]:
    """Yield the definitions in a span that the remaining text or the new text uses.

    At the end of a document, unused ones stay too: included text may use them.
    """
    body, (start, end) = model.body, span
    redefined = {definition.label for definition in added.definitions}
    inside = [definition for definition in model.definitions if start <= definition.start < end]
    candidates = {
        definition.label: definition
        for definition in reversed(inside)
        if definition.label not in redefined
    }
    if not candidates:
        return
    needed = [*_labels(body[:start]), *_labels(body[end:]), *_labels(added.body)]
    needed += (label for label in candidates if label.startswith("*"))
    if not body[end:].strip(_BLANK):
        mentions = Counter(_labels(body[start:end]))
        needed += (label for label in candidates if mentions[label] <= 1)
    while needed:
        if definition := candidates.pop(needed.pop(), None):
            yield definition.start, definition.end
            needed += _labels(body[definition.start : definition.end])


def _needed_imports(model: DocumentModel, span: Span, added: DocumentModel) -> Iterator[Span]:
    """Yield the MDX imports and exports in a span that the remaining text or the new text uses."""
    if inside := [item for item in _declarations(model) if span[0] <= item[0].start < span[1]]:
        texts = (model.body[: span[0]], model.body[span[1] :], added.body)
        used = set(_MDX_USE.findall(b"\n".join(texts)))
        used.difference_update(*(names for _, names in _declarations(added)))
        yield from ((block.start, block.end) for block, names in inside if names & used)


def _declarations(model: DocumentModel) -> Iterator[tuple[Block, set[bytes]]]:
    for block in model.blocks():
        if block.kind == BlockKind.MARKUP and (
            match := _MDX_DECLARATION.match(model.body, block.start, block.end)
        ):
            yield block, set(re.findall(rb"\w+", match["names"] or match["name"] or b""))


def _labels(text: bytes) -> Iterator[str]:
    """Yield every bracketed text as a label. In doubt, a definition is kept."""
    for match in _BRACKETED.finditer(text):
        yield normalize_label(re.sub(rb"\n[\s>]*+", b" ", match[1]).decode())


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
    if not text.strip(_BLANK) or block_id.lower() in text.lower():
        return text
    text = text.rstrip(_BLANK)
    first, _, rest = text.partition(b"\n")
    had_own_line = any(line.strip() == block_id for line in old.splitlines())
    if not had_own_line and _classify(first) is _Line.ITEM:
        return b"%b %b%b" % (first, block_id, b"\n" + rest if rest else b"")
    is_prose = _classify(text.rpartition(b"\n")[2]) in (_Line.TEXT, _Line.QUOTE)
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
    return under[slice(*_non_blank_span(under, 0, len(under)))] if under.strip(_BLANK) else b""


def _non_blank_span(body: bytes, start: int, end: int) -> Span:
    """Return a range without its leading and trailing blank lines."""
    text = body[start:end]
    first = text.rfind(b"\n", 0, len(text) - len(text.lstrip(_BLANK))) + 1
    return start + first, start + (text.find(b"\n", len(text.rstrip(_BLANK))) + 1 or len(text))


def _with_separators(model: DocumentModel, splice: Splice) -> Splice:
    """Add the line ends and blank lines that keep new text apart from the lines around it."""
    body, (start, end, text) = model.body, splice
    if start == end and not text:
        return splice
    before = body[:start].removeprefix(BOM_UTF8)
    above = _last_line(before) if start > model.content_start else b""
    if text:
        first, _, rest = text.partition(b"\n")
        starts_underlined = _classify(rest.partition(b"\n")[0]) is _Line.UNDERLINE
        if _needs_blank_line(above, first, is_underlined=starts_underlined):
            text = b"\n" + text
        if before and not before.endswith((b"\n", b"\r")):
            text = b"\n" + text
        is_empty = body in (b"", BOM_UTF8)
        ends_unfinished = end == len(body) and not is_empty and not body.endswith(b"\n")
        if ends_unfinished:
            text = text.removesuffix(b"\n") if start < end else text
        elif not text.endswith(b"\n"):
            text += b"\n"
        above = _last_line(text)
    below = body[end : next(_LINE.finditer(body, end)).end()]
    index = bisect_left(model.headings, end, key=lambda heading: heading.start)
    is_heading = index < len(model.headings) and model.headings[index].start == end
    is_underlined = is_heading and _classify(below) not in (_Line.SELF_CONTAINED, _Line.ITEM)
    if _needs_blank_line(above, below, is_underlined=is_underlined):
        text += b"\n"
    return Splice(start, end, text)


def _needs_blank_line(above: bytes, below: bytes, *, is_underlined: bool) -> bool:
    """Whether either of two adjacent lines would become part of the other, or change it."""
    if not (above.strip() and below.strip()):
        return False
    if _MDX_LINE.match(above) or _MDX_LINE.match(below):
        return True
    upper, lower = _classify(above), _classify(below)
    if upper in (_Line.SELF_CONTAINED, _Line.UNDERLINE):
        return False
    if upper is _Line.HTML:  # An HTML block lasts until a blank line.
        return lower is not _Line.HTML
    if is_underlined or (upper is _Line.TEXT and _ENDS_WITH_BLOCK_ID.search(above)):
        return True
    return lower is not _Line.SELF_CONTAINED and lower not in _MAY_FOLLOW[upper]


def _classify(line: bytes) -> _Line:
    match = _LINE_PATTERN.match(line)
    return _Line[match.lastgroup] if match and match.lastgroup else _Line.TEXT


def _last_line(text: bytes) -> bytes:
    return text[text.rfind(b"\n", 0, -1) + 1 :].rstrip(_BLANK)
