"""Front matter: locating the block at the start of a document, and reading it as meta."""

import re
from collections.abc import Iterator, Set
from enum import StrEnum
from typing import NamedTuple

from storage.documents import Meta
from storage.errors import TooLarge
from storage.markdown.fields.logseq_fields import LogseqReader
from storage.markdown.fields.reader import FieldReader, Scalar
from storage.markdown.fields.toml_json_fields import JsonReader, TomlReader
from storage.markdown.fields.yaml_fields import YamlReader, read_simple_yaml


class Format(StrEnum):
    YAML = "YAML"
    TOML = "TOML"
    JSON = "JSON"
    LOGSEQ = "Logseq properties"


class Block(NamedTuple):
    """The byte offsets of front matter. A closing fence runs from `fields_end` to `end`."""

    format: Format
    fields_start: int
    fields_end: int
    end: int


class FrontMatter(NamedTuple):
    """Parsed front matter. If there is a warning, the meta may lack some of its fields."""

    meta: Meta
    warning: str | None = None
    lists: Set[str] = frozenset()
    """The names whose values are written as a list."""
    guessed: Set[str] = frozenset()
    """The names whose values come from an invalid line."""


_READERS: dict[Format, type[FieldReader]] = {
    Format.YAML: YamlReader,
    Format.TOML: TomlReader,
    Format.JSON: JsonReader,
    Format.LOGSEQ: LogseqReader,
}
_LINE_END = rb"[ \t]*+(?:\r\n|\r|\n|\Z)"
_DASHES, _PLUSES, _SEMICOLONS = (
    re.compile(rb"[\r\n](?:%b)%b" % (fence, _LINE_END))
    for fence in (rb"---|\.\.\.", rb"\+\+\+", rb";;;")
)
_FENCES = {
    b"---": (Format.YAML, _DASHES),
    b"---yaml": (Format.YAML, _DASHES),
    b"---toml": (Format.TOML, _DASHES),
    b"---json": (Format.JSON, _DASHES),
    b"+++": (Format.TOML, _PLUSES),
    b";;;": (Format.JSON, _SEMICOLONS),
}
"""The format that each opening fence announces, and the pattern of its closing fence."""
_FIELDS = {
    Format.YAML: re.compile(rb"\s*(?:\{|[^\s#>|!*\[-](?:[^:]|:(?=[^\s/])){0,255}:(?:\s|\Z))"),
    Format.TOML: re.compile(rb"""\s*(?:\[+[\w."' -]+\]+\s*\Z|[\w."'\x80-\xff -]{1,255}\t*=)"""),
    Format.JSON: re.compile(rb'\s*(?:\{|"[^"]{0,255}"\s*:)'),
}
_PROPERTY = rb"[\w\x80-\xff][\w\x80-\xff./?-]{0,255}+::(?:[ \t][^\r\n]*+)?(?:\r\n|\r|\n|\Z)"
_MISTYPED_PROPERTY = rb"[\w-]{1,255}+ ?:[^\r\n]*+(?:\r\n|\r|\n)"
_START = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:[ \t]{0,16}+[\r\n]){0,16}+(?:"
    rb"(?P<fence>---(?: ?(?:yaml|toml|json))?|\+\+\+|;;;)[ \t]*+(?:\r\n|\r|\n)"
    rb'|(?P<object>\{)\s{0,256}"[^"\r\n]{0,255}"\s{0,256}:'
    rb"|(?P<properties>%(property)b(?:(?:%(mistyped)b)??%(property)b)*+)"
    rb"|(?P<bullet>-[ \t]%(property)b(?:[ \t]++%(property)b)*+)(?![ \t]++[^\s-]))"
    % {b"property": _PROPERTY, b"mistyped": _MISTYPED_PROPERTY}
)
_UP_TO_BRACE = re.compile(rb'(?:[^{}"]++|"(?:[^"\\\r\n]++|\\.)*+"?)*+([{}])')
_MARKDOWN_AFTER_OBJECT = re.compile(rb'(%b)\s*+(?!\{\s*+"|\Z)' % _LINE_END)
_SNIFFED_BYTES = 4096
_MAX_OBJECT_BYTES = 512 * 1024
"""How far the end of a JSON object without fences is looked for."""
_MAX_NAMED_LINES = 3


def locate(body: bytes) -> Block | None:
    """Find the front matter, if any. Prose between two horizontal rules is not front matter."""
    if not (start := _START.match(body)):
        return None
    if start["object"]:
        return _locate_object(body, start.start("object"))
    if not start["fence"]:
        first = start.start("properties" if start["properties"] else "bullet")
        return Block(Format.LOGSEQ, first, start.end(), start.end())
    format_, closing_fence = _FENCES[start["fence"].replace(b" ", b"")]
    if not (closing := closing_fence.search(body, start.end() - 1)):
        return None
    block = Block(format_, start.end(), closing.start() + 1, closing.end())
    lines = body[block.fields_start : min(block.fields_end, _SNIFFED_BYTES)].splitlines()
    return block if _look_like_fields(lines, _FIELDS[format_]) else None


def read(body: bytes, max_bytes: int) -> FrontMatter:
    """Parse front matter into meta. Scalars stay as written, and dots join nested names."""
    block = locate(body)
    if block is None:
        return FrontMatter({}, _unclosed_warning(body))
    if (size := block.fields_end - block.fields_start) > max_bytes:
        raise TooLarge(
            f"the front matter is {size:,} bytes long, and the limit is {max_bytes:,} "
            "(MDDB_MAX_FRONT_MATTER_BYTES)"
        )
    text = body[block.fields_start : block.fields_end].decode()
    if block.format is Format.YAML and (simple := read_simple_yaml(text)) is not None:
        return FrontMatter(simple[0], None, simple[1])
    reader = _READERS[block.format](text, max_alias_bytes=max_bytes)
    meta: Meta = {}
    for scalar in reader.read():
        if scalar.value:
            meta.setdefault(scalar.name, []).append(scalar.value)
    warning = _describe_problems(reader, body[: block.fields_start])
    return FrontMatter(meta, warning, reader.lists, reader.guessed)


def scalars(body: bytes) -> Iterator[Scalar]:
    """Yield each scalar that is written in the front matter, in order, with its byte offsets.

    A YAML alias yields nothing, since its values are written at its anchor.
    """
    if not (block := locate(body)):
        return
    text = body[block.fields_start : block.fields_end].decode()
    counted, offset = 0, block.fields_start
    for scalar in _READERS[block.format](text, max_alias_bytes=0).read():
        start = offset + len(text[counted : scalar.start].encode())
        counted, offset = scalar.end, start + len(text[scalar.start : scalar.end].encode())
        yield scalar._replace(start=start, end=offset)


def _locate_object(body: bytes, start: int) -> Block | None:
    """Find the end of Hugo's JSON front matter. A text that is all JSON has no front matter."""
    depth, end = 0, start
    while brace := _UP_TO_BRACE.match(body, end, _MAX_OBJECT_BYTES):
        depth, end = depth + (1 if brace[1] == b"{" else -1), brace.end()
        if not depth:
            markdown = _MARKDOWN_AFTER_OBJECT.match(body, end)
            return Block(Format.JSON, start, end, markdown.end(1)) if markdown else None
    return None


def _look_like_fields(lines: list[bytes], field: re.Pattern[bytes]) -> bool:
    if not lines or field.match(lines[0]):
        return True
    non_blank = [line for line in lines if line.strip()]
    # After a rule and a blank line, "# Words" is a heading and not a comment.
    if non_blank and not lines[0].strip() and field is _FIELDS[Format.YAML]:
        return bool(field.match(non_blank[0]))
    uncommented = [line for line in non_blank if not line.lstrip().startswith(b"#")]
    return not uncommented or any(map(field.match, uncommented))


def _unclosed_warning(body: bytes) -> str | None:
    start = _START.match(body)
    if not start or not (fence := start["fence"]):
        return None
    format_, _ = _FENCES[fence.replace(b" ", b"")]
    first_lines = body[start.end() : _SNIFFED_BYTES].splitlines()
    if first_lines and _FIELDS[format_].match(first_lines[0]):
        return f"front matter gave no meta: no line of {fence[:3].decode()} closes it"
    return None


def _describe_problems(reader: FieldReader, opening: bytes) -> str | None:
    if not reader.problems:
        return None
    lines: dict[int, str] = {}
    for offset, problem in sorted(reader.problems.items())[:_MAX_NAMED_LINES]:
        lines.setdefault(len((opening + f"{reader.text[:offset]}.".encode()).splitlines()), problem)
    named = ", and ".join(f"line {line} {problem}" for line, problem in lines.items())
    more = ", among others" if len(reader.problems) > _MAX_NAMED_LINES else ""
    return f"front matter {named}{more}: the other fields were read"
