"""Meta schemas: validation of a collection's meta against a subset of JSON Schema.

Patterns run on RE2, which matches in linear time, so a schema cannot cause catastrophic
backtracking (ReDoS).
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import orjson
import re2

from storage.documents import Meta
from storage.errors import Invalid, TooLarge

MAX_BYTES = 64 * 1024
MAX_PATTERNS = 32
MAX_PATTERN_LENGTH = 1000
MAX_VIOLATIONS = 20

_PATTERN_MEMORY = 512 * 1024
_MAX_STEPS = 20_000_000
"""The worst-case cost of matching one document: RE2 may take a step per byte per instruction."""
_QUOTED_LENGTH = 80
_QUOTED_CHOICES = 10

_TYPES: Mapping[str, Callable[[str], object]] = {
    "string": lambda value: True,
    "number": re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?").fullmatch,
    "integer": re.compile(r"[-+]?[0-9]+").fullmatch,
    "boolean": ("true", "false").__contains__,
}
_ANNOTATIONS = {"$schema", "$id", "$comment", "title", "description", "examples"}
_SCHEMA_KEYWORDS = {"type", "required", "properties", *_ANNOTATIONS}
_PROPERTY_KEYWORDS = {"type", "enum", "pattern", "minItems", "maxItems", *_ANNOTATIONS}
_JSON_NAMES = {list: "a list", dict: "an object", str: "a string", int: "an integer"}


@dataclass(frozen=True, slots=True)
class _Property:
    type: str
    choices: Mapping[str, None]
    pattern: Any
    min_items: int
    max_items: int

    def worst_case_steps(self, values: Sequence[str]) -> int:
        size = self.pattern.programsize if self.pattern else 0
        return size and size * sum(len(value.encode()) for value in values)

    def violations(self, values: Sequence[str]) -> Iterator[str]:
        if len(values) < self.min_items:
            yield f"has {len(values)} values, minimum {self.min_items} required"
        if 0 < self.max_items < len(values):
            yield f"has {len(values)} values, maximum {self.max_items} allowed"
        for value in dict.fromkeys(values):
            if not _TYPES[self.type](value):
                yield f"value {_quote(value)} is not a valid {self.type}"
            if self.choices and value not in self.choices:
                listed = ", ".join(map(_quote, islice(self.choices, _QUOTED_CHOICES)))
                more = ", …" * (len(self.choices) > _QUOTED_CHOICES)
                yield f"value {_quote(value)} not in allowed values [{listed}{more}]"
            if self.pattern and not self.pattern.search(value.encode()):
                source = self.pattern.pattern.decode()
                yield f"value {_quote(value)} does not match pattern {_quote(source)}"


@dataclass(frozen=True, slots=True)
class MetaSchema:
    """A parsed schema, with its patterns compiled."""

    required: Sequence[str]
    properties: Mapping[str, _Property]
    unenforced: Sequence[str]
    """The keywords in the schema that this subset ignores."""

    def violations(self, meta: Meta, fields: Container[str] | None = None) -> list[str]:
        """List the first `MAX_VIOLATIONS` violations, in all of the meta or only in `fields`."""
        first = list(islice(self._iter_violations(meta, fields), MAX_VIOLATIONS + 1))
        return first if len(first) <= MAX_VIOLATIONS else [*first[:MAX_VIOLATIONS], "and more"]

    def check(self, meta: Meta, fields: Container[str] | None = None) -> None:
        """Raise `Invalid` if the meta has any violation."""
        if violations := self.violations(meta, fields):
            raise Invalid(f"schema validation failed: {'; '.join(violations)}")

    def _iter_violations(self, meta: Meta, fields: Container[str] | None) -> Iterator[str]:
        for name in self.required:
            if not meta.get(name) and (fields is None or name in fields):
                yield f"missing required field {_quote(name)}"
        steps = 0
        for name, values in meta.items():
            if (rule := self.properties.get(name)) and (fields is None or name in fields):
                if (steps := steps + rule.worst_case_steps(values)) > _MAX_STEPS:
                    yield f"field {_quote(name)} is too long for so large a pattern"
                    return
                yield from (
                    f"field {_quote(name)} {violation}" for violation in rule.violations(values)
                )


@lru_cache(maxsize=64)
def parse(text: str) -> MetaSchema:
    """Parse and compile a schema. Raises a `Failure` that says what is wrong with it."""
    if (size := len(text.encode())) > MAX_BYTES:
        raise TooLarge(f"the schema is {size:,} bytes long, and the limit is {MAX_BYTES:,}")
    try:
        schema = orjson.loads(text.removeprefix("\ufeff"))
    except orjson.JSONDecodeError as error:
        raise _schema_error(f"it is not JSON: {error}") from None
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise _schema_error("it should be a JSON object with `required` and `properties`")
    required = _read_keyword(schema, "required", list, "")
    if not all(isinstance(name, str) for name in required):
        raise _schema_error("required should be a list of strings")
    rules: dict[str, Any] = {
        name: {} if rule == [] else rule
        for name, rule in _read_keyword(schema, "properties", dict, "").items()
    }
    if not all(isinstance(rule, dict) for rule in rules.values()):
        raise _schema_error("each of the properties should be an object")
    if sum("pattern" in rule for rule in rules.values()) > MAX_PATTERNS:
        raise TooLarge(f"a schema takes at most {MAX_PATTERNS} patterns")
    unenforced = schema.keys() - _SCHEMA_KEYWORDS
    unenforced.update(*(rule.keys() - _PROPERTY_KEYWORDS for rule in rules.values()))
    return MetaSchema(
        list(dict.fromkeys(required)),
        {name: _parse_property(rule, f" of {_quote(name)}") for name, rule in rules.items()},
        sorted(unenforced),
    )


def _parse_property(rule: Mapping[str, object], where: str) -> _Property:
    kind = _read_keyword(rule, "type", str, where) or "string"
    if kind not in _TYPES:
        raise _schema_error(
            f"unsupported type {_quote(kind)}{where}: it applies to each value, and must be one of "
            f"{', '.join(_TYPES)}"
        )
    choices = _read_keyword(rule, "enum", list, where)
    if not all(isinstance(choice, str | int | float) for choice in choices):
        raise _schema_error(f"enum{where} should hold strings, numbers or booleans")
    min_items, max_items = (
        _read_keyword(rule, name, int, where) for name in ("minItems", "maxItems")
    )
    if min(min_items, max_items) < 0 or 0 < max_items < min_items:
        raise _schema_error(f"minItems and maxItems{where} should be in order, and not negative")
    source = _read_keyword(rule, "pattern", str, where)
    as_meta = (
        choice if isinstance(choice, str) else orjson.dumps(choice).decode() for choice in choices
    )
    return _Property(
        kind, dict.fromkeys(as_meta), source and _compile(source, where), min_items, max_items
    )


def _read_keyword(schema: Mapping[str, object], name: str, kind: type, where: str) -> Any:
    """Return a keyword's value, checked for its type. An absent keyword is empty, or 0.

    `[]` counts as an empty object, since PHP encodes one that way.
    """
    if (value := schema.get(name)) is None or (kind is dict and value == []):
        return kind()
    if type(value) is not kind:
        raise _schema_error(f"{name}{where} should be {_JSON_NAMES[kind]}")
    return value


def _compile(source: str, where: str) -> Any:
    if len(source) > MAX_PATTERN_LENGTH:
        raise TooLarge(f"the pattern{where} is longer than {MAX_PATTERN_LENGTH:,} characters")
    options = re2.Options()
    options.max_mem, options.never_capture, options.log_errors = _PATTERN_MEMORY, True, False
    try:
        return re2.compile(source.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise _schema_error(f"the pattern{where} is not valid RE2 syntax: {reason}") from None


def _schema_error(reason: str) -> Invalid:
    return Invalid(f"invalid schema: {reason}")


def _quote(text: str) -> str:
    shown = text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "…"
    return orjson.dumps(shown).decode()
