"""The HTML sanitizer. It allows only what an author could safely have written by hand too."""

import re
from functools import lru_cache

import nh3

PREFIX = "md-"
"""The start of every ID and class, so that none can be one of the page around the document."""
ATTACHMENT_ROUTE = "/v1/attachment?"

_MATH_TAGS = """math menclose merror mfrac mi mmultiscripts mn mo mover mpadded mphantom mprescripts
    mroot mrow mspace msqrt mstyle msub msubsup msup mtable mtd mtext mtr munder munderover"""
_MATH_ATTRIBUTES = """accent accentunder columnspan data-style depth display displaystyle form
    height largeop linethickness lspace mathvariant maxsize minsize movablelimits notation rspace
    scriptlevel stretchy symmetric voffset width"""
_OWN_ATTRIBUTES = {
    "*": {"class", "dir", "id", "lang", "title"},
    "a": {
        "href",
        "hreflang",
        "data-anchor",
        "data-attachment",
        "data-key",
        "data-lang",
        "data-tag",
    },
    "audio": {"controls", "data-attachment", "src"},
    "details": {"data-callout", "open"},
    "div": {"align", "data-callout"},
    "img": {"align", "alt", "data-attachment", "height", "src", "width"},
    "p": {"align"},
    "pre": {"data-language"},
    "video": {"controls", "data-attachment", "height", "src", "width"},
}
_IMITATING_TAGS = {"area", "article", "aside", "footer", "header", "map", "nav"}
"""The tags with which a document could imitate the page around it."""
_DATA_URL = re.compile(r"[\0- ]*+d[\t\n\r]*+a[\t\n\r]*+t[\t\n\r]*+a[\t\n\r]*+:", re.I)
_MATH_STYLE = re.compile(
    r"(?: ?(?:(?:background-)?color|border[a-z-]*+|font-(?:size|style|weight)|justify-items"
    r"|margin[a-z-]*+|math-[a-z]++|padding[a-z-]*+|text-align|width|height):[\w #%.-]++;?)++"
)


def sanitize(html: str, id_prefix: str) -> str:
    # A block inside a paragraph ends it, and its end tag then makes an empty one.
    return _cleaner(id_prefix).clean(html).replace("<p></p>", "")


@lru_cache(maxsize=8)
def _cleaner(id_prefix: str) -> nh3.Cleaner:
    math = {tag: set(_MATH_ATTRIBUTES.split()) for tag in _MATH_TAGS.split()}
    return nh3.Cleaner(
        tags=(nh3.ALLOWED_TAGS | {"audio", "tfoot", "video", *math}) - _IMITATING_TAGS,
        attributes=nh3.ALLOWED_ATTRIBUTES | _OWN_ATTRIBUTES | math,
        attribute_filter=_filter_attribute,
        url_schemes={"data", "http", "https", "mailto"},
        id_prefix=id_prefix,
    )


def _filter_attribute(tag: str, name: str, value: str) -> str | None:
    if name == "class":
        return " ".join(word for word in value.split() if word.startswith(PREFIX)) or None
    if name == "data-style":
        return value if _MATH_STYLE.fullmatch(value) else None
    if name == "src" and tag != "img":
        return value if value.startswith(ATTACHMENT_ROUTE) else None
    if name in ("cite", "href", "src") and _DATA_URL.match(value):
        return value if tag == "img" and value.lower().startswith("data:image/") else None
    return value
