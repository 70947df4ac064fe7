"""What a collection asks of its documents' meta: a small part of JSON Schema."""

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
MAX_FAULTS = 20

_PATTERN_MEMORY = 512 * 1024
_MAX_STEPS = 20_000_000
"""Of matching one document, at worst: RE2 may take a step for each byte and each instruction."""
_QUOTED_LENGTH = 80
_QUOTED_CHOICES = 10

_TYPES: Mapping[str, Callable[[str], object]] = {
    "string": lambda value: True,
    "number": re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?").fullmatch,
    "integer": re.compile(r"[-+]?[0-9]+").fullmatch,
    "boolean": ("true", "false").__contains__,
}
_ANNOTATIONS = {"$schema", "$id", "$comment", "title", "description", "examples"}
_OF_A_SCHEMA = {"type", "required", "properties", *_ANNOTATIONS}
_OF_A_PROPERTY = {"type", "enum", "pattern", "minItems", "maxItems", *_ANNOTATIONS}
_JSON_NAMES = {list: "a list", dict: "an object", str: "a string", int: "an integer"}


@dataclass(frozen=True, slots=True)
class _Property:
    type: str
    choices: Mapping[str, None]
    pattern: Any
    min_items: int
    max_items: int

    def most_steps(self, values: Sequence[str]) -> int:
        size = self.pattern.programsize if self.pattern else 0
        return size and size * sum(len(each.encode()) for each in values)

    def faults(self, values: Sequence[str]) -> Iterator[str]:
        if len(values) < self.min_items:
            yield f"has {len(values)} values, minimum {self.min_items} required"
        if 0 < self.max_items < len(values):
            yield f"has {len(values)} values, maximum {self.max_items} allowed"
        for value in dict.fromkeys(values):
            if not _TYPES[self.type](value):
                yield f"value {_quoted(value)} is not a valid {self.type}"
            if self.choices and value not in self.choices:
                listed = ", ".join(map(_quoted, islice(self.choices, _QUOTED_CHOICES)))
                more = ", …" * (len(self.choices) > _QUOTED_CHOICES)
                yield f"value {_quoted(value)} not in allowed values [{listed}{more}]"
            if self.pattern and not self.pattern.search(value.encode()):
                source = self.pattern.pattern.decode()
                yield f"value {_quoted(value)} does not match pattern {_quoted(source)}"


@dataclass(frozen=True, slots=True)
class MetaSchema:
    required: Sequence[str]
    properties: Mapping[str, _Property]
    unenforced: Sequence[str]
    """The keywords that it has, and that mean nothing here."""

    def faults(self, meta: Meta, among: Container[str] | None = None) -> list[str]:
        """The first of them, in all of the meta or `among` some of its names."""
        first = list(islice(self._faults(meta, among), MAX_FAULTS + 1))
        return first if len(first) <= MAX_FAULTS else [*first[:MAX_FAULTS], "and more"]

    def check(self, meta: Meta, among: Container[str] | None = None) -> None:
        if faults := self.faults(meta, among):
            raise Invalid(f"schema validation failed: {'; '.join(faults)}")

    def _faults(self, meta: Meta, among: Container[str] | None) -> Iterator[str]:
        for name in self.required:
            if not meta.get(name) and (among is None or name in among):
                yield f"missing required field {_quoted(name)}"
        steps = 0
        for name, values in meta.items():
            if (rule := self.properties.get(name)) and (among is None or name in among):
                if (steps := steps + rule.most_steps(values)) > _MAX_STEPS:
                    yield f"field {_quoted(name)} is too long for so large a pattern"
                    return
                yield from (f"field {_quoted(name)} {fault}" for fault in rule.faults(values))


@lru_cache(maxsize=64)
def parse(text: str) -> MetaSchema:
    """Raises a `Failure` that says what is wrong with it."""
    if (size := len(text.encode())) > MAX_BYTES:
        raise TooLarge(f"the schema is {size:,} bytes long, and the limit is {MAX_BYTES:,}")
    try:
        schema = orjson.loads(text.removeprefix("\ufeff"))
    except orjson.JSONDecodeError as error:
        raise _invalid(f"it is not JSON: {error}") from None
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise _invalid("it should be a JSON object with `required` and `properties`")
    required = _keyword(schema, "required", list, "")
    if not all(isinstance(name, str) for name in required):
        raise _invalid("required should be a list of strings")
    rules: dict[str, Any] = {
        name: {} if rule == [] else rule
        for name, rule in _keyword(schema, "properties", dict, "").items()
    }
    if not all(isinstance(rule, dict) for rule in rules.values()):
        raise _invalid("each of the properties should be an object")
    if sum("pattern" in rule for rule in rules.values()) > MAX_PATTERNS:
        raise TooLarge(f"a schema takes at most {MAX_PATTERNS} patterns")
    unenforced = schema.keys() - _OF_A_SCHEMA
    unenforced.update(*(rule.keys() - _OF_A_PROPERTY for rule in rules.values()))
    return MetaSchema(
        list(dict.fromkeys(required)),
        {name: _property(rule, f" of {_quoted(name)}") for name, rule in rules.items()},
        sorted(unenforced),
    )


def _property(rule: Mapping[str, object], where: str) -> _Property:
    kind = _keyword(rule, "type", str, where) or "string"
    if kind not in _TYPES:
        raise _invalid(
            f"unsupported type {_quoted(kind)}{where}: it is that of each value, and one of "
            f"{', '.join(_TYPES)}"
        )
    choices = _keyword(rule, "enum", list, where)
    if not all(isinstance(each, str | int | float) for each in choices):
        raise _invalid(f"enum{where} should hold strings, numbers or booleans")
    least, most = (_keyword(rule, name, int, where) for name in ("minItems", "maxItems"))
    if min(least, most) < 0 or 0 < most < least:
        raise _invalid(f"minItems and maxItems{where} should be in order, and not negative")
    source = _keyword(rule, "pattern", str, where)
    as_meta = (each if isinstance(each, str) else orjson.dumps(each).decode() for each in choices)
    return _Property(kind, dict.fromkeys(as_meta), source and _compile(source, where), least, most)


def _keyword(holder: Mapping[str, object], name: str, kind: type, where: str) -> Any:
    """One that is absent is empty, or 0. PHP spells an empty object `[]`."""
    if (value := holder.get(name)) is None or (kind is dict and value == []):
        return kind()
    if type(value) is not kind:
        raise _invalid(f"{name}{where} should be {_JSON_NAMES[kind]}")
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
        raise _invalid(f"the pattern{where} is not one that RE2 takes: {reason}") from None


def _invalid(reason: str) -> Invalid:
    return Invalid(f"invalid schema: {reason}")


def _quoted(text: str) -> str:
    shown = text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "…"
    return orjson.dumps(shown).decode()
