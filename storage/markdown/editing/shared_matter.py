"""What in a section's lines belongs to the rest of the document, and so must survive an edit.

That is definitions that other sections use, MDX imports, tags whose partners lie outside the
section, anchors of the next heading, and a plugin's settings.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator

from storage.markdown import dialects
from storage.markdown.builder import normalize_label
from storage.markdown.editing.separators import BLANK
from storage.markdown.model import Block, BlockKind, DocumentModel
from storage.markdown.sections import Section
from storage.markdown.spans import Span, SpanSet

_BRACKETED = re.compile(rb"\[((?:\\.|[^\[\]\\]){1,1000}+)\]")

_MDX_DECLARATION = re.compile(
    rb"import\s(?P<names>[^'\"]*?)\sfrom\s|export (?:const|function) (?P<name>\w++)"
)
_MDX_USE = re.compile(rb"[<{]\s*+(\w++)")


def content_range(model: DocumentModel, section: Section | None) -> Span:
    return (section.body_start, section.end) if section else (model.content_start, len(model.body))


def find_content_end(
    model: DocumentModel, section: Section | None, *, skips_definitions: bool
) -> int:
    """Return the offset at which the trailing matter of a section or the document starts."""
    _, end = content_range(model, section)
    definitions = _definition_spans(model)
    is_last = True
    for block in trailing_blocks(model, section):
        if block.start in definitions and not skips_definitions:
            break
        # A rule that ends the document separates nothing yet, so it is part of the content.
        if block.kind == BlockKind.RULE and is_last and end == len(model.body):
            break
        end, is_last = block.start, False
    return end


def trailing_blocks(model: DocumentModel, section: Section | None) -> Iterator[Block]:
    """Yield, from the last, the blocks at the end of a section that are not its own content."""
    if section and section.level == 0:
        return
    start, end = content_range(model, section)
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
            or is_only_an_anchor(model, block)
        ):
            return
        yield block


def is_ended_by_rule(model: DocumentModel) -> bool:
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


def is_only_an_anchor(model: DocumentModel, block: Block) -> bool:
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


def shared_spans(model: DocumentModel, span: Span, added: DocumentModel) -> Iterator[Span]:
    """Yield what the rest of the document needs from a span, unless the new text supplies it."""
    yield from needed_definitions(model, span, added)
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


def needed_definitions(model: DocumentModel, span: Span, added: DocumentModel) -> Iterator[Span]:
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
    if not body[end:].strip(BLANK):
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
