"""JSON from strangers."""

import codecs
import gc
from typing import Any

import orjson

from mcp_endpoint.errors import BodyTooLarge, JsonTooDeep, MalformedJson
from mcp_endpoint.limits import Limits


def parse_json(data: bytes, limits: Limits) -> Any:
    """Parse UTF-8 JSON, with or without a byte order mark.

    Raises `MalformedJson`, `JsonTooDeep` or `BodyTooLarge`. `[]` is one level deep.
    """
    # Counted before parsing, which for millions of tiny lists takes seconds and holds the GIL.
    if _holds_more(data, limits.json_values.value):
        raise BodyTooLarge(f"the JSON holds more than {limits.json_values.describe('values')}")
    try:
        value = orjson.loads(data.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise MalformedJson(f"invalid JSON: {error}") from None
    if _nests_deeper(value, limits.json_depth.value):
        raise JsonTooDeep(f"the JSON nests deeper than {limits.json_depth.describe('levels')}")
    return value


def _holds_more(data: bytes, values: int) -> bool:
    """Each value follows a comma or an opening bracket that is not in a string."""
    if len(data) <= values or _count_openers(data) <= values:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * values:  # Two for each value, and two for its name.
        return True
    return _count_openers(b"".join(unescaped.split(b'"')[::2])) > values


def _count_openers(data: bytes) -> int:
    return data.count(b",") + data.count(b"[") + data.count(b"{")


def _nests_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        # Lists the members of a whole level in C. A Python loop over so many values
        # would hold the event loop several times longer than parsing them did.
        level = gc.get_referents(*level)
        if not level:
            return False
    return not {list, dict}.isdisjoint(map(type, level))
