"""The preprocessor, which translates dialects into CommonMark without moving any byte.

Each construct is overwritten with CommonMark of the same length, so the parser's offsets hold for
the original text:

- the marker of an admonition or a tab becomes that of a list item, which contains what is indented;
- a construct that has its lines to itself becomes a thematic break, which is a block of its own;
- any other becomes punctuation, which is ordinary text.

HTML with Markdown directly under it becomes a thematic break too, which ends its HTML block there.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from storage.markdown import dialects, html_blocks
from storage.markdown.dialects import Action, Rule
from storage.markdown.model import BlockKind
from storage.markdown.spans import Span, SpanSet

MAX_TAG_BYTES = 8192
"""The longest tag or opening delimiter. The bound keeps a search for its end from being slow."""

_LINE_START = rb"%b(?=%b)" % (dialects.CONTAINER_PREFIX, dialects.LINE_TRIGGER)
_FIRST_LINE = re.compile(_LINE_START)
# Each alternative starts with a literal, which lets the regex engine skip other bytes quickly.
_TRIGGER = re.compile(
    rb"\n(?P<line>%b)|`(?<![`\\]`)(?P<code>(?P<ticks>`{0,3}+)[^\n]+?(?<!`)`(?P=ticks)(?!`))|%b"
    % (_LINE_START, dialects.INLINE_TRIGGER)
)
_OPENING_FENCE = re.compile(rb"(`{3,}+)[^`\n]*+(?=\n|\Z)|(~{3,}+)[^\n]*+")
_CLOSING_FENCE = re.compile(rb"\n([ \t>]*+)(`{3,}+|~{3,}+)[ \t]*+(?=\n|\Z)")
_RAW_BEFORE_FENCE = re.compile(rb"\{%-? ?raw ?-?%\}(?=```)")
_RAW_AFTER_FENCE = re.compile(rb"```(\{%-? ?endraw ?-?%\})")
_CLOSED_COMPONENT = re.compile(rb"</([A-Z][\w.]*+)")
_ONLY_PREFIX = re.compile(dialects.CONTAINER_PREFIX)
_REST_OF_LINE = re.compile(rb"[ \t]*+(?=\n|\Z)")
_SPACES = re.compile(rb"[ \t]*+")
_END_OF_RAW = rb"\{%-?\s*+endraw\b"
_INDENTS = (b"    ", b"\t")
_UNINDENTED_BLOCK = rb"\n[ \t]*+\n\S"
_MAX_PREFIX_BYTES = 256


class Construct(NamedTuple):
    """A piece of dialect syntax."""

    rule: Rule
    opening: re.Match[bytes]
    content_end: int
    """The end of a region's content, which starts after the opening."""
    end: int

    @property
    def start(self) -> int:
        return self.opening.start()


@dataclass
class Preprocessed:
    """A text as CommonMark, with the constructs that were overwritten."""

    source: bytes
    """The text with its constructs overwritten."""
    parser_input: bytes
    """`source` with the HTML of the `mixed_blocks` overwritten too."""
    mixed_blocks: list[html_blocks.MixedBlock] = field(default_factory=list)
    constructs: list[Construct] = field(default_factory=list)
    literals: list[Span] = field(default_factory=list)
    """The text that has no meaning to Markdown, such as inline math."""
    blocks: dict[int, BlockKind] = field(default_factory=dict)
    """The kind of block that each new thematic break stands for, by its offset."""
    containers: set[int] = field(default_factory=set)
    """The offsets of the new list markers."""
    components: SpanSet = field(default_factory=SpanSet)
    """The content of components and of Markdown elements, in which indentation is not code."""


@cache
def _rules_for(first_bytes: bytes, starts_line: bool) -> list[Rule]:
    """Return the rules that can match a text that starts with these two bytes."""
    rules = dialects.LINE_RULES if starts_line else dialects.INLINE_RULES
    return [rule for rule in rules if first_bytes.startswith(rule.prefix)]


def with_lf(body: bytes) -> bytes:
    """Return a text of the same length with no byte order mark, whose lines end with LF alone."""
    if body.startswith(BOM_UTF8):
        body = b"  \n" + body[len(BOM_UTF8) :]
    return body.replace(b"\r\n", b" \n").replace(b"\r", b"\n") if b"\r" in body else body


def preprocess(text: bytes, start: int) -> Preprocessed:
    """Translate the dialects in `text`, whose lines end with LF, from offset `start` on."""
    if b"raw" in text:  # Liquid removes these tags before Markdown sees the fence beside them.
        text = _RAW_BEFORE_FENCE.sub(lambda tag: b"\n" * len(tag[0]), text)
        text = _RAW_AFTER_FENCE.sub(lambda tag: b"```" + b" " * len(tag[1]), text)
    result = Preprocessed(text, text)
    if found := list(_Scanner(text).scan(start)):
        _overwrite_constructs(result, found, start)
    if b"<" in text:
        _overwrite_html_above_markdown(result, start)
        under_html = ((block.html_end, block.end) for block in result.mixed_blocks)
        result.components = SpanSet([*_component_contents(text, result.constructs), *under_html])
    return result


def _overwrite_constructs(result: Preprocessed, found: Sequence[Construct], start: int) -> None:
    text, source = result.source, bytearray(result.source)
    for construct in found:
        first, end = construct.start, construct.end
        source[first:end] = b"," * (end - first)
        if construct.rule.action is Action.INDENTED_CONTAINER:
            source[first : min(end, first + 4)] = b"+   "[: end - first]
            result.containers.add(first)
        elif construct.rule.action is Action.TEXT:
            result.literals.append((first, end))
        else:
            result.constructs.append(construct)
    for run in _adjacent_runs(text, result.constructs):
        first, end = run[0].start, run[-1].end
        if _has_lines_to_itself(text, start, first, end):
            source[first:end] = b"_" * (end - first)
            result.blocks[first] = BlockKind(min(construct.rule.kind for construct in run))
    result.source = result.parser_input = bytes(source)


def _overwrite_html_above_markdown(result: Preprocessed, start: int) -> None:
    result.mixed_blocks = list(html_blocks.find_mixed(result.source, start))
    if result.mixed_blocks:
        source = bytearray(result.source)
        for block in result.mixed_blocks:
            source[block.start : block.html_end] = b"_" * (block.html_end - block.start)
            result.blocks[block.start] = BlockKind.HTML
        result.parser_input = bytes(source)


def _component_contents(text: bytes, constructs: Sequence[Construct]) -> Iterator[Span]:
    reached, unclosed = 0, set()
    for rule, opening, _, end in constructs:
        if end > reached and rule.action is Action.TAG and opening[0].startswith(b"<"):
            name = opening["name"]
            if opening[0].startswith(b"</") or opening[0].endswith(b"/>") or name in unclosed:
                continue
            if (closing := text.find(b"</%b>" % name, end)) < 0:
                unclosed.add(name)
            else:
                yield end, (reached := closing)


def _adjacent_runs(text: bytes, constructs: Sequence[Construct]) -> Iterator[list[Construct]]:
    """Group the constructs that only spaces separate."""
    run: list[Construct] = []
    for construct in constructs:
        if run and not _SPACES.fullmatch(text, run[-1].end, construct.start):
            yield run
            run = []
        run.append(construct)
    if run:
        yield run


def _has_lines_to_itself(text: bytes, floor: int, start: int, end: int) -> bool:
    if not _REST_OF_LINE.match(text, end):
        return False
    floor = max(floor, start - _MAX_PREFIX_BYTES)
    return bool(_ONLY_PREFIX.fullmatch(text, text.rfind(b"\n", floor, start) + 1 or floor, start))


class _Scanner:
    """Finds the constructs that are outside fenced and inline code, in linear time."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._next_closing: dict[bytes, re.Match[bytes] | None] = {}
        """The latest search for each closing pattern, so that no stretch is searched twice."""
        self._closed_components: set[bytes] | None = None
        self._raw_end = 0
        """The end of the latest `{% raw %}` region, in which Liquid's tags are text."""

    def scan(self, offset: int) -> Iterator[Construct]:
        text = self._text
        if first_line := _FIRST_LINE.match(text, offset):
            offset = yield from self._scan_line(first_line.start(), first_line.end())
        while trigger := _TRIGGER.search(text, offset):
            if trigger.lastgroup == "code":
                offset = trigger.end()
            elif trigger.lastgroup == "line":
                offset = yield from self._scan_line(trigger.start() + 1, trigger.end())
            elif construct := self._match(trigger.start(), starts_line=False):
                yield construct
                offset = construct.end
            else:
                offset = trigger.start() + 1

    def _scan_line(self, line_start: int, start: int) -> Generator[Construct, None, int]:
        """Yield the construct that starts a line, if any, and return where scanning continues."""
        if fence := _OPENING_FENCE.match(self._text, start):
            return self._skip_fenced_code(self._text[line_start:start], fence)
        if construct := self._match(start, starts_line=True):
            yield construct
            return construct.end
        return start

    def _skip_fenced_code(self, prefix: bytes, opening: re.Match[bytes]) -> int:
        fence, quotes = opening[1] or opening[2], prefix.count(b">")
        max_indent = len(prefix.expandtabs(4)) + 3
        for closing in _CLOSING_FENCE.finditer(self._text, opening.end()):
            if (
                closing[2].startswith(fence)
                and closing[1].count(b">") <= quotes
                and len(closing[1].expandtabs(4)) <= max_indent
            ):
                return closing.end()
        return len(self._text)

    def _match(self, start: int, *, starts_line: bool) -> Construct | None:
        text = self._text
        if start and text[start - 1] == ord("\\") and text[start : start + 2] != b"{#":
            return None
        if start < self._raw_end and text.startswith(b"{%", start):
            return None
        for rule in _rules_for(text[start : start + 2], starts_line):
            opening = rule.opening.match(text, start, start + MAX_TAG_BYTES)
            if opening is None or self._is_placeholder(opening):
                continue
            if rule.closing is None:
                if rule.prefix == b"{%" and opening.group("closes", "name") == (None, b"raw"):
                    raw_end = self._find_closing(_END_OF_RAW, opening)
                    self._raw_end = raw_end.start() if raw_end else 0
                return Construct(rule, opening, opening.end(), opening.end())
            closing = self._find_closing(rule.closing, opening)
            if closing and not self._leaves_indentation(rule, opening, closing):
                return Construct(rule, opening, closing.start(), closing.end())
        return None

    def _find_closing(self, pattern: bytes, opening: re.Match[bytes]) -> re.Match[bytes] | None:
        if b"NAME" in pattern:
            pattern = pattern.replace(b"NAME", re.escape(opening["name"]))
        closing = self._next_closing.get(pattern, opening)
        if closing and closing.start() < opening.end():
            closing = re.compile(pattern).search(self._text, opening.end())
            self._next_closing[pattern] = closing
        return None if closing is None or closing.lastgroup == "abort" else closing

    def _leaves_indentation(
        self, rule: Rule, opening: re.Match[bytes], closing: re.Match[bytes]
    ) -> bool:
        """Whether a comment or math would run out of the indented block in which it opens."""
        if rule.kind is BlockKind.CODE:
            return False
        floor = max(opening.start() - _MAX_PREFIX_BYTES, 0)
        line_start = self._text.rfind(b"\n", floor, opening.start()) + 1 or floor
        if not self._text.startswith(_INDENTS, line_start):
            return False
        unindented = self._find_closing(_UNINDENTED_BLOCK, opening)
        return unindented is not None and unindented.end() <= closing.start()

    def _is_placeholder(self, opening: re.Match[bytes]) -> bool:
        """Whether what looks like a component is only a name in prose, as in `List<String>`."""
        if "component" not in opening.re.groupindex or opening[0].endswith(b"/>"):
            return False
        if self._closed_components is None:
            self._closed_components = set(_CLOSED_COMPONENT.findall(self._text))
        return opening["component"] not in self._closed_components
