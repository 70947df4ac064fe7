"""The values that a property can have, and the spellings that all formats share."""

import re
from contextlib import suppress
from datetime import datetime

import orjson

from storage.errors import Invalid

ScalarValue = str | bool | int | float
PropertyValue = ScalarValue | list[ScalarValue] | None

_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?)?")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?", re.A)
_UNSAFE_IN_STRINGS = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
"""The characters that JSON allows in a string, and that YAML or TOML does not."""


def check_value(value: object) -> PropertyValue:
    """Return the value if a property can have it, and otherwise raise `Invalid`."""
    if isinstance(value, dict):
        raise Invalid("value is an object: set each of its fields by a name such as params.author")
    if isinstance(value, list) and all(isinstance(item, ScalarValue) for item in value):
        return value
    if value is None or isinstance(value, ScalarValue):
        return value
    raise Invalid("the items of value must be strings, numbers or booleans")


def from_json(text: str) -> PropertyValue:
    try:
        return check_value(orjson.loads(text))
    except orjson.JSONDecodeError:
        raise Invalid("text is not JSON: give a string as value") from None


def as_text(value: ScalarValue) -> str:
    """Return a value as meta shows it, which is also how a number or a boolean is written."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and "." not in repr(value):
        return repr(value).replace("e", ".0e")  # To YAML 1.1, `1e+20` is a string.
    return str(value)


def with_type_of(value: ScalarValue, old_source: str) -> ScalarValue:
    """Convert a string that spells a boolean or a number, if it replaces one."""
    if value in ("true", "false") and old_source.lower() in ("true", "false"):
        return value == "true"
    if isinstance(value, str) and _NUMBER.fullmatch(value) and _NUMBER.fullmatch(old_source):
        with suppress(orjson.JSONDecodeError):
            number: int | float = orjson.loads(value)
            return number if as_text(number) == value else value
    return value


def is_date(text: str) -> bool:
    """Whether the text is a valid date in ISO 8601, with or without a time."""
    with suppress(ValueError):
        return bool(_DATE.fullmatch(text) and datetime.fromisoformat(text))
    return False


def double_quoted(text: str) -> str:
    """Return a string that has the same meaning in YAML, TOML and JSON."""
    return _UNSAFE_IN_STRINGS.sub(
        lambda match: f"\\u{ord(match[0]):04x}", orjson.dumps(text).decode()
    )
