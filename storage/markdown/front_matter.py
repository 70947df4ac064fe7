"""YAML front matter: locating the block at the start of a document, and parsing it into meta."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml

from storage.documents import Meta
from storage.errors import TooLarge

MAX_DEPTH = 32
MAX_NAME_LENGTH = 256

_OPENING = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]{0,16}---[ \t]*(?:\r\n|\r|\n)")
_CLOSING = re.compile(rb"[\r\n](?:---|\.\.\.)[ \t]*(?:\r\n|\r|\n|\Z)")
_FIELD = re.compile(rb"\s*(?:\{|[^\s#>|!*\[-][^:]{0,255}:(?:\s|\Z))")
_SNIFFED_BYTES = 4096
_NULLS = ("~", "null", "Null", "NULL")


class Block(NamedTuple):
    """The byte offsets of front matter. The closing fence runs from `yaml_end` to `end`."""

    yaml_start: int
    yaml_end: int
    end: int


class FrontMatter(NamedTuple):
    """Parsed front matter. If it is invalid, the meta is empty and the warning says why."""

    meta: Meta
    warning: str | None = None


class _UnsupportedYaml(Exception):
    """The YAML is valid, but cannot be represented as meta."""


def locate(body: bytes) -> Block | None:
    """Find the front matter, if any. Prose between two horizontal rules is not front matter."""
    opening = _OPENING.match(body)
    closing = opening and _CLOSING.search(body, opening.end() - 1)
    if not opening or not closing:
        return None
    block = Block(opening.end(), closing.start() + 1, closing.end())
    lines = body[block.yaml_start : min(block.yaml_end, _SNIFFED_BYTES)].splitlines()
    return block if _look_like_fields(lines) else None


def read(body: bytes, max_bytes: int) -> FrontMatter:
    """Parse front matter into meta. Scalars stay as written, and dots join nested names."""
    block = locate(body)
    if block is None:
        return FrontMatter({}, _unclosed_warning(body))
    if (size := block.yaml_end - block.yaml_start) > max_bytes:
        raise TooLarge(
            f"the front matter is {size:,} bytes long, and the limit is {max_bytes:,} "
            "(MDDB_MAX_FRONT_MATTER_BYTES)"
        )
    try:
        return FrontMatter(_flatten(body[block.yaml_start : block.yaml_end]))
    except yaml.MarkedYAMLError as error:
        first_line = body.count(b"\n", 0, block.yaml_start) + 1
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        return _empty_with_warning(f"it is not valid YAML at line {line} ({error.problem})")
    except yaml.YAMLError:
        return _empty_with_warning("it holds a control character")
    except _UnsupportedYaml as reason:
        return _empty_with_warning(str(reason))


def _look_like_fields(lines: list[bytes]) -> bool:
    non_blank = [line for line in lines if line.strip()]
    if not non_blank:
        return True
    if not lines[0].strip():  # After a blank line, "# Words" is a heading and not a comment.
        return bool(_FIELD.match(non_blank[0]))
    uncommented = [line for line in non_blank if not line.lstrip().startswith(b"#")]
    return not uncommented or any(map(_FIELD.match, uncommented))


def _unclosed_warning(body: bytes) -> str | None:
    opening = _OPENING.match(body)
    first_lines = body[opening.end() : _SNIFFED_BYTES].splitlines() if opening else []
    if first_lines and _FIELD.match(first_lines[0]):
        return _empty_with_warning("no line of --- closes it").warning
    return None


def _empty_with_warning(reason: str) -> FrontMatter:
    return FrontMatter({}, f"front matter gave no meta: {reason}")


def _flatten(source: bytes) -> Meta:
    # Events, unlike loaded values, keep `1.10` and `NO` as text and never expand an alias.
    events: Iterator[yaml.Event] = yaml.parse(source, Loader=yaml.CBaseLoader)
    meta: Meta = {}
    for event in events:
        if isinstance(event, yaml.MappingStartEvent):
            _read_mapping(events, "", meta, depth=1)
        elif isinstance(event, yaml.NodeEvent):
            raise _UnsupportedYaml("it is not a set of `name: value` fields")
    return meta


def _read_mapping(events: Iterator[yaml.Event], prefix: str, meta: Meta, depth: int) -> None:
    while not isinstance(key := next(events), yaml.MappingEndEvent):
        if not isinstance(key, yaml.ScalarEvent):
            raise _UnsupportedYaml(
                "a field's name is not plain text; quote any value that starts with {{"
            )
        name = prefix + key.value
        if len(name) > MAX_NAME_LENGTH:
            raise _UnsupportedYaml(f"a field's name is longer than {MAX_NAME_LENGTH} characters")
        _read_value(next(events), events, name, meta, depth)


def _read_value(
    event: yaml.Event, events: Iterator[yaml.Event], name: str, meta: Meta, depth: int
) -> None:
    if depth > MAX_DEPTH:
        raise _UnsupportedYaml(f"it nests deeper than {MAX_DEPTH} levels")
    if isinstance(event, yaml.ScalarEvent):
        is_bare, _ = event.implicit
        if event.value and not (is_bare and event.value in _NULLS):
            meta.setdefault(name, []).append(event.value)
    elif isinstance(event, yaml.MappingStartEvent):
        _read_mapping(events, f"{name}.", meta, depth + 1)
    elif isinstance(event, yaml.SequenceStartEvent):
        while not isinstance(item := next(events), yaml.SequenceEndEvent):
            _read_value(item, events, name, meta, depth + 1)
    else:
        raise _UnsupportedYaml("YAML aliases (*name) are not supported")
