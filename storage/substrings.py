"""SIMD substring search in UTF-8 text. SQLite's own `instr` is several times slower."""

from collections.abc import Callable

import stringzilla

SubstringTest = Callable[[bytes, bytes], bool]

_ASCII_LOWER_CASE = bytes(range(256)).lower()
_KELVIN_SIGN = "\N{KELVIN SIGN}".encode()
_LONG_S = "\N{LATIN SMALL LETTER LONG S}".encode()

contains: SubstringTest = stringzilla.contains


def may_contain_folded(text: bytes, needle: bytes) -> bool:
    """Return False only if the text lacks a lower-case ASCII needle in every case.

    Only two other letters fold to ASCII ones. They are rare, so a text that has one always passes.
    """
    return contains(stringzilla.translate(text, _ASCII_LOWER_CASE), needle) or (
        not text.isascii() and (contains(text, _KELVIN_SIGN) or contains(text, _LONG_S))
    )


SQL_FUNCTIONS: dict[str, SubstringTest] = {
    "contains": contains,
    "may_contain_folded": may_contain_folded,
}
"""The tests, by the names that queries use for them on SQLite."""
