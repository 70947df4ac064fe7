"""Footnotes, numbered in the order of their first references and listed at the end."""

import re
from html import escape, unescape
from urllib.parse import quote

from storage.markdown.builder import normalize_label
from storage.rendering.placeholders import MARK

INLINE_START, INLINE_END = f"\u2e28{MARK}^\u2e29", f"\u2e28{MARK}$\u2e29"
"""The marks around the text of one of Obsidian's inline footnotes, `^[text]`."""

_INLINE = re.compile(f"{re.escape(INLINE_START)}(.*?){re.escape(INLINE_END)}", re.S)
_REFERENCE = re.compile(r'<sup class="footnote-reference"><a href="#([^"]*+)">\d++</a></sup>')
_DEFINITION = re.compile(
    r'<div class="footnote-definition" id="([^"]*+)"><sup [^<>]*+>\d++</sup>(.*?)</div>\n', re.S
)


def gather(html: str, id_prefix: str, *, keeps_unused: bool) -> str:
    """Move the definitions that pyromark left in place to the end, each with a link back."""
    texts: dict[str, str] = {}
    numbers: dict[str, int] = {}

    def take_definition(found: re.Match[str]) -> str:
        texts.setdefault(normalize_label(unescape(found[1])), found[2])
        return ""

    def take_inline(found: re.Match[str]) -> str:
        texts[label := f"inline {len(texts)}"] = f"<p>{found[1]}</p>"
        return f'<sup class="footnote-reference"><a href="#{label}">0</a></sup>'

    def write_reference(found: re.Match[str]) -> str:
        label = normalize_label(unescape(found[1]))
        first = "" if label in numbers else f' id="{id_prefix}fnref:{escape(label)}"'
        number = numbers.setdefault(label, len(numbers) + 1)
        link = f'<a href="#{id_prefix}fn:{quote(label)}"{first}>{number}</a>'
        return f'<sup class="md-footnote">{link}</sup>'

    html = _DEFINITION.sub(take_definition, _INLINE.sub(take_inline, html))
    html = _REFERENCE.sub(write_reference, html)
    texts = {label: _REFERENCE.sub(write_reference, text) for label, text in texts.items()}
    items = []
    for label in numbers | (texts if keeps_unused else {}):
        text = texts.get(label, "").strip()
        if label in numbers:
            back = (
                f' <a href="#{id_prefix}fnref:{quote(label)}" title="Back to the text">↩\ufe0e</a>'
            )
            text = f"{text[:-4]}{back}</p>" if text.endswith("</p>") else text + back
        items.append(f'<li id="{id_prefix}fn:{escape(label)}">{text}</li>')
    html += f'<ol class="md-footnotes">{"".join(items)}</ol>' if items else ""
    return html.replace(INLINE_START, "^[").replace(INLINE_END, "]")
