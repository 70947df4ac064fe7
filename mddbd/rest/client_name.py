"""The name that a REST client gives itself, which is its author name without authentication."""

import re
from collections.abc import Mapping
from functools import lru_cache

from aiohttp import hdrs

from mddbd.operations.base import clean_client_name

_HEADER = "X-Client-Name"
_GENERIC_PRODUCT = re.compile(
    r"mozilla|curl|wget|node|undici|bun|deno|axios|got|java|ruby|dart|python|php|.*http.*", re.I
)
"""The default `User-Agent` of browsers and HTTP libraries, which tells no program from another."""


def client_name(headers: Mapping[str, str]) -> str | None:
    """Return the name in `X-Client-Name`, or else the first product in `User-Agent`."""
    if name := headers.get(_HEADER):
        return clean_client_name(name)
    return _product_name(headers.get(hdrs.USER_AGENT, ""))


@lru_cache(maxsize=64)
def _product_name(user_agent: str) -> str | None:
    product = user_agent.partition("/")[0].partition(" (")[0]
    words = product.partition("-")[0], product
    return None if any(map(_GENERIC_PRODUCT.fullmatch, words)) else clean_client_name(product)
