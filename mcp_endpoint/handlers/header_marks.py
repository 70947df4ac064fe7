"""The `x-mcp-header` marks in a tool's schema, which ask clients to mirror an argument."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_ANNOTATION = "x-mcp-header"
_MIRRORABLE_TYPES = ("string", "integer", "boolean")
_KEYWORDS_HOLDING_DATA = ("const", "default", "enum", "examples")
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, slots=True)
class MirroredArgument:
    """A tool argument that clients repeat in a header. `path` leads to it through objects."""

    header: str
    path: tuple[str, ...]


def mirrored_arguments(tool: str, input_schema: Mapping[str, Any]) -> Sequence[MirroredArgument]:
    """The arguments that a tool marks with `x-mcp-header`. A bad mark is a `ValueError`."""
    found: dict[str, MirroredArgument] = {}
    for path, schema in _marked_schemas(input_schema, ()):
        suffix = schema[_ANNOTATION]
        subject = f"{_ANNOTATION} {suffix!r} of the tool {tool!r}"
        if not path:
            raise ValueError(f"{subject} must be on a property reached through properties alone")
        if not isinstance(suffix, str) or not _TOKEN.fullmatch(suffix):
            raise ValueError(f"{subject} cannot be part of a header's name")
        if schema.get("type") not in _MIRRORABLE_TYPES:
            raise ValueError(f"{subject} must be on a string, an integer or a boolean")
        if suffix.lower() in found:
            raise ValueError(f"{subject} is used twice")
        found[suffix.lower()] = MirroredArgument(f"Mcp-Param-{suffix}", path)
    return tuple(found.values())


def _marked_schemas(
    schema: object, path: tuple[str, ...] | None
) -> Iterator[tuple[tuple[str, ...] | None, Mapping[str, Any]]]:
    """Each marked schema with its path, which is `None` off the chain of `properties`."""
    if isinstance(schema, list | tuple):
        for member in schema:
            yield from _marked_schemas(member, None)
    elif isinstance(schema, Mapping):
        if _ANNOTATION in schema:
            yield path, schema
        for keyword, value in schema.items():
            if keyword == "properties" and isinstance(value, Mapping):
                for name, member in value.items():
                    yield from _marked_schemas(member, None if path is None else (*path, name))
            elif keyword not in _KEYWORDS_HOLDING_DATA:
                yield from _marked_schemas(value, None)
