"""Placeholders, which carry finished HTML through the Markdown parser."""

import re
from html import escape

MARK = "\ufdd0"
"""A noncharacter, which is removed from the text so that no author can write a placeholder."""

# The brackets are punctuation, as the replaced syntax was, so emphasis around it parses the same.
_PLACEHOLDER = re.compile(f"<!--{MARK}(\\d+)-->|\u2e28{MARK}(\\d+)\u2e29")
_TAG = re.compile(r"<[^<>]*+>")


class Placeholders:
    """The HTML fragments of one page."""

    def __init__(self) -> None:
        self._fragments: list[str] = []

    def inline(self, html: str) -> str:
        self._fragments.append(html)
        return f"\u2e28{MARK}{len(self._fragments) - 1}\u2e29"

    def block(self, html: str) -> str:
        """A comment is a block that ends with its line, so the next lines are still Markdown."""
        self._fragments.append(html)
        return f"<!--{MARK}{len(self._fragments) - 1}-->"

    def fill(self, html: str) -> str:
        return _PLACEHOLDER.sub(
            lambda found: self.fill(self._fragments[int(found[1] or found[2])]), html
        )

    def fill_as_text(self, html: str) -> str:
        """Fill the placeholders without any tags, as an attribute's value needs."""
        return _TAG.sub("", self.fill(html))


def opening_tag(name: str, attributes: dict[str, str | None]) -> str:
    """Write a start tag with its attributes escaped. Those that are None are left out."""
    pairs = (f' {key}="{escape(value)}"' for key, value in attributes.items() if value is not None)
    return f"<{name}{''.join(pairs)}>"
