"""The places in a document that a link may name after its `#`."""

import re

from storage.text import sections

_WORD = re.compile(r"[^\W_]+")
_BLOCK = re.compile(rb"\^([A-Za-z0-9-]++)[ \t]*+(?=[\r\n]|\Z)")
_HTML_ID = re.compile(rb"""[ \t](?:id|name)=["']?([^\s"'<>]{1,256})""")
_ATTRIBUTE = re.compile(rb"\{:?[ ]?#([^\s{}]{1,256})")


def anchors_in(body: bytes) -> frozenset[str]:
    """Headings by text and by slug, blocks' `^ids`, and ids given in HTML or by `{#id}`."""
    names = ["top"]  # Browsers give every page this one.
    for section in sections.sections(body):
        names += (section.heading, *section.anchors)
    names += (found[1].decode(errors="ignore") for found in _HTML_ID.finditer(body))
    names += (found[1].decode(errors="ignore") for found in _ATTRIBUTE.finditer(body))
    blocks = (f"^{found[1].decode().lower()}" for found in _BLOCK.finditer(body))
    return frozenset((*map(_words, names), *blocks))


def is_among(anchor: str, anchors: frozenset[str]) -> bool:
    """Case and punctuation aside. Obsidian names a subheading as `Install#Linux`."""
    if anchor.startswith("^"):
        return anchor.lower() in anchors
    return _words(anchor) in anchors or all(_words(part) in anchors for part in anchor.split("#"))


def _words(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))
