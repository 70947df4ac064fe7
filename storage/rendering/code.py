"""Code in color, by Pygments, and math as MathML, by math-core."""

import re
from collections.abc import Iterator
from functools import lru_cache
from html import escape
from itertools import groupby
from typing import Any

from math_core import LatexError, LatexToMathML
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token
from pygments.util import ClassNotFound

from storage.markdown.dialects import DRAWING_JSON, DRAWING_LANGUAGES
from storage.rendering.placeholders import opening_tag

_MAX_COLORED_CHARACTERS = 200_000
"""The most code of one request that is colored, since Pygments is slow. The rest stays plain."""
_LANGUAGE = re.compile(r"[\w+#-]{1,40}")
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
_REQUEST_LINE = re.compile(r"^(DELETE|GET|HEAD|PATCH|POST|PUT)( .*\n?)", re.M)
_ERROR_POSITION = re.compile(r"\A\d++: ")
_STYLE = re.compile(r'(<[a-z]++[^<>]*?) style="')


class CodeWriter:
    """Writes the code and the math of one request, which share macros and equation numbers."""

    def __init__(self) -> None:
        self._colored = 0
        self._latex = LatexToMathML(
            allow_unreliable_rendering=True, fancy_error=False, global_group=True
        )

    def code_block(self, code: str, info: str) -> str:
        """Write a block of code. `info` starts with its language, if it has one."""
        language = found[0].lower() if (found := _LANGUAGE.match(info)) else ""
        if language == "math":
            return self.math(code, is_display=True)
        if language == "mermaid":
            return f'<pre class="md-diagram"><code>{escape(code, quote=False)}</code></pre>'
        if language in DRAWING_LANGUAGES or DRAWING_JSON.match(code[:100].encode()):
            return '<p class="md-missing">A drawing, which only its own program can show.</p>'
        code += "\n" * (not code.endswith("\n"))  # Many lexers need a line's end.
        opening = opening_tag("pre", {"data-language": language or None})
        return f"{opening}<code>{self._color(code, language)}</code></pre>"

    def math(self, latex: str, *, is_display: bool) -> str:
        """Write a formula. One that cannot be converted is shown as its source, with the error."""
        has_rows = is_display and "\\\\" in latex and "\\begin" not in latex
        source = f"\\begin{{aligned}}{latex}\\end{{aligned}}" if has_rows else latex
        try:
            mathml = self._latex.convert_with_global_state(source, displaystyle=is_display)
        except LatexError as error:
            shown = latex.strip() if is_display else f"${latex}$"
            reason = _ERROR_POSITION.sub("", str(error))
            return (
                f'<span class="md-error{" md-math" * is_display}"><code>{escape(shown)}</code> '
                f"<small>{escape(reason)}</small></span>"
            )
        # A strict Content Security Policy forbids the attribute `style`.
        mathml = _STYLE.sub(r'\1 data-style="', mathml)
        return f'<span class="md-math">{mathml}</span>' if is_display else mathml

    def _color(self, code: str, language: str) -> str:
        lexer = _find_lexer(_LEXER_NAMES.get(language, language))
        if not lexer or self._colored + len(code) > _MAX_COLORED_CHARACTERS:
            return escape(code, quote=False)
        self._colored += len(code)
        pieces = []
        for name, tokens in groupby(_tokenize(code, lexer), lambda token: _class_of(token[0])):
            text = escape("".join(text for _, text in tokens), quote=False)
            pieces.append(f'<span class="md-{name}">{text}</span>' if name else text)
        return "".join(pieces)


def _tokenize(code: str, lexer: Lexer) -> Iterator[tuple[Any, str]]:
    """API docs put an HTTP request line above its JSON, which the JSON lexer would garble."""
    offset = 0
    for line in _REQUEST_LINE.finditer(code) if lexer is _find_lexer("json") else ():
        yield from lexer.get_tokens(code[offset : line.start()])
        yield from ((Token.Keyword, line[1]), (Token.Text, line[2]))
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
