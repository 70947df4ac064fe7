"""Reading a URL's parameters as the JSON object that they stand for."""

import re
from collections.abc import Iterable, Mapping

from mddbd.operations.arguments import CAMEL_CASE
from mddbd.operations.operation import Request
from mddbd.operations.schemas import json_types
from storage.errors import Invalid

_INTEGER = re.compile(r"-?[0-9]{1,30}")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def with_parameters(
    body: object, parameters: Iterable[tuple[str, str]], request_type: type[Request]
) -> object:
    """The body's fields and the URL's. A value of the wrong type is left for validation to name."""
    fold, spell = CAMEL_CASE.fold, CAMEL_CASE.spell
    types = {fold(spell(n)): each for n, each in json_types(request_type).items()}
    # With no fields there is nothing to misspell, and probes add parameters to get past caches.
    if not types or not isinstance(body, dict):
        return body
    fields = dict(body)
    for name, text in parameters:
        if name in fields:
            raise Invalid(f"the field {name[:80]!r} is given twice")
        fields[name] = _typed(text, types.get(fold(name)))
    return fields


def with_path(fields: dict[str, object], parts: Mapping[str, str]) -> dict[str, object]:
    """A client may send back the whole object that it was given, with its name."""
    for name, text in parts.items():
        if fields.get(name, text) != text:
            raise Invalid(f"{name} is not the same in the path and in the body")
    return fields | dict(parts)


def _typed(text: str, json_type: str | None) -> object:
    if not text:
        return None
    if json_type == "integer" and _INTEGER.fullmatch(text):
        return int(text)
    return _FLAGS.get(text.lower(), text) if json_type == "boolean" else text
