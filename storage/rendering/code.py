"""Blocks of code, colored by Pygments."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from html import escape
from itertools import groupby
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token
from pygments.util import ClassNotFound

from storage.markdown.dialects import DRAWING_JSON, DRAWING_LANGUAGES
from storage.rendering.fences import read_fence
from storage.rendering.formulas import FormulaWriter
from storage.rendering.placeholders import opening_tag

_MAX_COLORED_CHARACTERS = 200_000
"""The most code of one request that is colored, since Pygments is slow. The rest stays plain."""
_MAX_LEXER_SECONDS = 2
"""Some lexers backtrack for minutes on a short text. After one has, the rest stays plain."""
_LINE = re.compile(r"[^\n]++")
_LEXER_NAMES = {
    "base": "yaml",
    "cs": "csharp",
    "curl": "bash",
    "dataviewjs": "javascript",
    "gradle": "groovy",
    "jsonc": "json",
    "mdx": "markdown",
    "rest": "json",
    "yml": "yaml",
}
_TOKEN_CLASSES = (
    (Token.Comment, "comment"),
    (Token.Generic.Prompt, "comment"),
    (Token.Keyword.Constant, "constant"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Generic.Heading, "keyword"),
    (Token.Generic.Subheading, "keyword"),
    (Token.String, "string"),
    (Token.Number, "constant"),
    (Token.Name.Constant, "constant"),
    (Token.Name.Variable, "constant"),
    (Token.Name.Attribute, "constant"),
    (Token.Name.Builtin, "function"),
    (Token.Name.Class, "function"),
    (Token.Name.Decorator, "function"),
    (Token.Name.Function, "function"),
    (Token.Name.Tag, "name"),
    (Token.Generic.Inserted, "inserted"),
    (Token.Generic.Deleted, "deleted"),
)
_NOT_JSON = re.compile(r"^(DELETE|GET|HEAD|PATCH|POST|PUT)( .*\n?)|(?<=: )<[\w -]++>(?=,?$)", re.M)


class CodeWriter:
    """Writes the blocks of code of one request, within one budget for color."""

    def __init__(self, formulas: FormulaWriter) -> None:
        self._formulas = formulas
        self._characters_left = _MAX_COLORED_CHARACTERS

    def write(self, code: str, info: str) -> str:
        """Write a block of code. `info` starts with its language, if it has one."""
        code, language, title, marked = read_fence(code, info)
        if language == "math":
            return self._formulas.write(code, is_display=True)
        if language == "mermaid":
            return f'<pre class="md-diagram"><code>{escape(code, quote=False)}</code></pre>'
        if language in DRAWING_LANGUAGES or DRAWING_JSON.match(code[:100].encode()):
            return '<p class="md-missing">A drawing, which only its own program can show.</p>'
        lines = (
            f"<mark>{line}\n</mark>" if number in marked else f"{line}\n"
            for number, line in enumerate(self._color(code, language).split("\n")[:-1], 1)
        )
        caption = title and f'<p class="md-code-title">{escape(title)}</p>'
        opening = opening_tag("pre", {"data-language": language or None})
        return f"{caption}{opening}<code>{''.join(lines)}</code></pre>"

    def _color(self, code: str, language: str) -> str:
        """Return the code as HTML in which no element spans lines."""
        lexer = _find_lexer(_LEXER_NAMES.get(language, language))
        if not lexer or len(code) > self._characters_left:
            return escape(code, quote=False)
        self._characters_left -= len(code)
        try:
            with _cpu_limit(_MAX_LEXER_SECONDS):
                tokens = list(_tokenize(code, lexer))
        except TimeoutError:
            self._characters_left = 0
            return escape(code, quote=False)
        pieces = []
        for name, run in groupby(tokens, lambda token: _class_of(token[0])):
            text = escape("".join(text for _, text in run), quote=False)
            pieces.append(
                _LINE.sub(rf'<span class="md-{name}">\g<0></span>', text) if name else text
            )
        return "".join(pieces)


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    """Raise `TimeoutError` in the block, even inside a regex, once it has used that much CPU."""

    def interrupt(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _tokenize(code: str, lexer: Lexer) -> Iterator[tuple[Any, str]]:
    """API docs mix request lines and `<placeholders>` into JSON, which its lexer would garble."""
    if lexer is not _find_lexer("json"):
        yield from lexer.get_tokens(code)
        return
    offset = 0
    for line in _NOT_JSON.finditer(code):
        yield from lexer.get_tokens(code[offset : line.start()])
        yield from ((Token.Keyword, line[1] or ""), (Token.Text, line[2] or line[0]))
        offset = line.end()
    yield from lexer.get_tokens(code[offset:])


@lru_cache(maxsize=256)
def _find_lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return None


@lru_cache(maxsize=1024)
def _class_of(token_type: Any) -> str | None:
    return next((name for parent, name in _TOKEN_CLASSES if token_type in parent), None)
