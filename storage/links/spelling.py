"""How a path is escaped in each place where a link can be written."""

import html
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote

import orjson

from storage.markdown.model import LinkSyntax

_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])|&#?\w{1,32};")
_SPECIAL = re.compile(r"""[\x00-\x1f\x7f"#%:<>?\[\\\]^`{|}]|&(?=\w+;)""")
_ENCODED_LETTER = re.compile(r"%[89a-f][0-9a-f]", re.I)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_INEXPRESSIBLE = {
    LinkSyntax.WIKI: re.compile(r"[\x00-\x1f#|\[\]^`]"),
    LinkSyntax.TEMPLATE: re.compile(r"""[\x00-\x1f#"`{}\\]"""),
}
"""The syntaxes that have no escapes, with the characters that they therefore cannot hold."""


class Spelling(NamedTuple):
    """A path as it is written in one link, with its escapes."""

    text: str
    syntax: LinkSyntax
    quote: str = ""
    """The quotes of the front matter or JSON string around the link. `text` has not its escapes."""
    implied: str = ""
    """The start of the path that is outside the span: a template's slash, or a URL's origin."""
    is_word: bool = False
    """Whether the path is a template's argument without quotes, and so cannot hold a space."""

    @property
    def path(self) -> str:
        return self.implied + (self.text if self.syntax in _INEXPRESSIBLE else decode(self.text))

    def encode(self, path: str) -> bytes | None:
        """Encode another path in this link's style. Return None if the syntax cannot express it."""
        if not path.startswith(self.implied) or (self.is_word and " " in path):
            return None
        text = path.removeprefix(self.implied)
        if self.syntax not in _INEXPRESSIBLE:
            # A colon is safe only where it was: any earlier, it would end a URL's scheme.
            kept = {decode(part): part for part in self.text.split("/") if ":" not in part}
            text = "/".join(
                kept.get(part) or self._encode_segment(part) for part in text.split("/")
            )
        elif _INEXPRESSIBLE[self.syntax].search(text):
            return None
        if self.quote.startswith('"'):
            text = text.replace("\\", "\\\\").replace('"', '\\"')
        elif self.quote == "'":
            text = text.replace("'", "''")
        return text.encode()

    def _encode_segment(self, segment: str) -> str:
        text = _SPECIAL.sub(_percent_encode, segment)
        if self.syntax is not LinkSyntax.ANGLED or "%20" in self.text or text != text.strip(" "):
            text = text.replace(" ", "%20")
        if self.syntax is LinkSyntax.ATTRIBUTE:
            text = text.replace("'", "%27")
        if self.syntax is LinkSyntax.BARE:
            opening, closing = ("\\(", "\\)") if "\\(" in self.text else ("%28", "%29")
            text = text.replace("(", opening).replace(")", closing)
        if _ENCODED_LETTER.search(self.text):
            text = _NOT_ASCII.sub(_percent_encode, text)
        return text


def decode(text: str) -> str:
    """Decode the backslash escapes, entities and percent-encoding in part of a destination."""
    if "\\" in text or "&" in text:
        text = _ESCAPE.sub(lambda escape: escape[1] or html.unescape(escape[0]), text)
    return unquote(text).replace("\0", "\ufffd")


def unescape_string(part: bytes, quote: str) -> str:
    """Decode part of a YAML, TOML or JSON string that has those quotes."""
    text = part.decode()
    if quote.startswith('"') and "\\" in text:
        with suppress(orjson.JSONDecodeError):
            text = orjson.loads(f'"{text}"')
    return (text.replace("''", "'") if quote == "'" else text).replace("\0", "\ufffd")


def _percent_encode(match: re.Match[str]) -> str:
    return quote(match[0], safe="")
