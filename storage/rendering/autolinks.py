"""The text between a page's tags: its bare URLs and inline tags become links."""

import re
from collections.abc import Collection
from html import escape

from storage.markdown.dialects import HTML_TAGS

_TAG = re.compile(r"(<[^<>]*+>)")
_LITERAL_ELEMENT = re.compile(r"<(/)?(?:a|code|kbd|math|pre|samp)[\s>]", re.I)
_BARE_TAG = re.compile(r"<([A-Za-z][\w-]*+)>")
_CLOSING_TAG = re.compile(r"</([\w-]++)")
_CJK_PUNCTUATION = "\u3000-\u303f\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
_URL_CHARACTER = rf"""(?!&(?:lt|gt|quot);)[^\s"()\[\]{_CJK_PUNCTUATION}]"""
_LINKED = re.compile(
    r"(?<![A-Za-z\d/@.=_-])(?:"
    rf"(?P<url>(?:https?://|www\.)\w(?:{_URL_CHARACTER}|\((?:{_URL_CHARACTER})*+\))*+)"
    r"|(?P<email>[A-Za-z\d._+-]{1,64}+@[A-Za-z\d-]++(?:\.[A-Za-z\d-]++)++(?!:\w))"
    r")|(?<!\S)#(?P<tag>[\w/-]++)"
)
_FINAL_PUNCTUATION = ".,:;!?*_~'\u2019\u201d"


def link_text(html: str, tags: Collection[str]) -> str:
    """Link the URLs and email addresses as GitHub does, and the hashtags that are among `tags`.

    An unknown `<name>` that nothing closes is a placeholder in prose, so it is kept as text.
    """

    def link(found: re.Match[str]) -> str:
        if tag := found["tag"]:
            return f'<a class="md-tag" data-tag="{tag}">#{tag}</a>' if tag in tags else found[0]
        text = found[0].rstrip(_FINAL_PUNCTUATION)
        scheme = "mailto:" if found["email"] else "http://" * text.startswith("www.")
        return f'<a href="{scheme}{text}">{text}</a>{found[0][len(text) :]}'

    closed = set(_CLOSING_TAG.findall(html))
    pieces, depth = _TAG.split(html), 0
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            pieces[index] = piece if depth else _LINKED.sub(link, piece)
        elif literal := _LITERAL_ELEMENT.match(piece):
            depth = max(depth - 1, 0) if literal[1] else depth + 1
        elif bare := _BARE_TAG.fullmatch(piece):
            is_element = bare[1] in closed or bare[1].lower().encode() in HTML_TAGS
            pieces[index] = piece if is_element else escape(piece)
    return "".join(pieces)
