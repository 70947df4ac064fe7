"""Convert LaTeX to Markdown, by way of HTML.

The source is parsed and never run, and no file that it names is read.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import Any, NamedTuple

from pylatexenc import latex2text, latexwalker
from pylatexenc.macrospec import EnvironmentSpec, MacroSpec, MacroStandardArgsParser

from storage.convert import html
from storage.convert.formats import Converted, SourceFile
from storage.errors import Invalid
from storage.files import decode_text

Node = Any

_HEADINGS = ("part", "chapter", "section", "subsection", "subsubsection", "paragraph")
_CODE_ENVIRONMENTS = ("verbatim", "Verbatim", "lstlisting", "minted", "comment")
_TABLES = {"tabular": "[{", "tabular*": "{[{", "tabularx": "{[{", "longtable": "[{"}

_ARGUMENTS = {
    **dict.fromkeys((*_HEADINGS, "subparagraph", "caption"), "*[{"),
    **dict.fromkeys(("title", "author", "bibitem"), "[{"),
    **dict.fromkeys(("cline", "pageref", "pagestyle", "thispagestyle", "index"), "{"),
    **dict.fromkeys(("bibliographystyle", "subfile", "hypertarget"), "{"),
    **dict.fromkeys(("textsuperscript", "textsubscript"), "{"),
    **dict.fromkeys(("lstinputlisting", "verbatiminput"), "[{"),
    "multicolumn": "{{{",
    "multirow": "[{{{",
}
"""The arguments of commands, in pylatexenc's notation: `*` star, `[` optional, `{` required."""
_ENVIRONMENTS = _TABLES | {"minipage": "[[[{", "thebibliography": "{", "multicols": "{"}
_BRACED = r"\s*\{(?P<raw>[^{}]*)\}"
_DEFINITION = re.compile(
    r"\\(?:(?:new|renew|provide)command\*?\s*\{?|def\s*)\\([A-Za-z]+)\s*\}?\s*"
    r"(?:\[(\d)\]\s*(?:\[([^\]]*)\])?|((?:#\d)*))\s*(?=\{)"
)
_BRACES = re.compile(r"\\.|[{}]")
_COMMENT = re.compile(r"(?<!\\)%.*")
_BODY = re.compile(r"^[^%\n]*?\\begin\s*\{document\}", re.MULTILINE)
_END = re.compile(r"(?s).*(\\end\s*\{document\})")
_TITLE_OR_AUTHOR = re.compile(r"\\(title|author)\s*(?:\[[^\]]*\])?\s*(?=\{)")
_INPUT_ENCODING = re.compile(rb"^\s*\\usepackage\[(latin[12]|cp125\d|koi8-r)\]\{inputenc\}", re.M)
_BLANK_LINE = re.compile(r"\n\s*\n")
_MAX_EXPANSION_DEPTH = 16
_MAX_LISTED_NAMES = 10

_TAGS = {"emph": "em", "textit": "em", "textsl": "em", "textbf": "b", "texttt": "code"}
_TAGS |= {"textsuperscript": "sup", "textsubscript": "sub"}
_BREAKS = {"\\": "<br>", "newline": "<br>", "par": "<p>", "and": ", ", "bibitem": "<p>"}
_LISTS = {"itemize": "ul", "description": "ul", "enumerate": "ol"}
_QUOTES = ("quote", "quotation", "abstract")
_FORMULAS = re.compile(r"(equation|align|alignat|flalign|eqnarray|gather|multline|displaymath)\*?")
_INCLUDE_COMMANDS = (
    "input",
    "include",
    "subfile",
    "bibliography",
    "lstinputlisting",
    "verbatiminput",
)
_REFERENCES = re.compile(r"(auto|eq|page|c|C)?ref|[cC]ite[a-z]*")
_WRAPPER_COMMANDS = re.compile(
    r"text(rm|sf|sc|up|md|color)?|mbox|underline|multi(column|row)|f?colorbox|keywords"
)
_IGNORED_COMMANDS = re.compile(
    r"title|author|date|today|maketitle|label|index|noindent|centering|raggedright|protect|def"
    r"|(new|renew|provide)(command|environment)|[hv](space|fill)|(new|clear)page|tableofcontents"
    r"|[hc]line|(top|mid|cmid|bottom)rule|noalign|end(first)?head|end(last)?foot|(this)?pagestyle"
    r"|documentclass|usepackage|set(length|counter)|bibliographystyle|hypertarget|appendix|color"
    r"|(small|med|big)skip|tiny|small|(script|footnote|normal)size|[lL]arge|LARGE|[hH]uge"
    r"|bf|it|em|tt|rm|sc|bfseries|itshape|ttfamily|[-/@]"
)


def convert(source: SourceFile) -> Converted:
    declared = _INPUT_ENCODING.search(source.data)
    text = decode_text(source.data, source.charset or (declared[1].decode() if declared else None))
    if "\0" in text:
        raise Invalid("it holds binary data, not LaTeX")
    writer = _HtmlWriter(text.replace("\r\n", "\n").replace("\r", "\n"))
    return Converted(html.to_markdown(writer.render_document()), (*writer.warnings(),))


class _Macro(NamedTuple):
    """A macro that the file defines with `newcommand` or `def`."""

    arguments: str
    default: str
    body: str

    def expand(self, node: Node) -> str:
        """Return the macro's body with the arguments of this use substituted."""
        arguments = [
            self.default if argument is None else _get_source(argument)
            for argument in _get_arguments(node)
        ]
        return re.sub(
            "#([1-9])", lambda use: "".join(arguments[int(use[1]) - 1 : int(use[1])]), self.body
        )


class _LatexParser:
    """A LaTeX parser that knows the arguments of common commands and of the file's own macros."""

    def __init__(self, text: str) -> None:
        self.definitions = _find_macros(_strip_comments(text))
        self._context = latexwalker.get_default_latex_context_db()
        defined = {name: macro.arguments for name, macro in self.definitions.items()}
        self._context.add_context_category(
            "mddbd",
            prepend=True,
            macros=[
                *(MacroSpec(name, arguments) for name, arguments in (defined | _ARGUMENTS).items()),
                MacroSpec("url", _RawArgumentParser(_BRACED)),
                MacroSpec("href", _RawArgumentParser(_BRACED, then="{")),
                MacroSpec("verb", _RawArgumentParser(r"\*?(.)(?P<raw>.*?)\1")),
                MacroSpec("def", _RawArgumentParser(r"(?P<raw>[^{]*)", then="{")),
                MacroSpec("cmidrule", _RawArgumentParser(r"(?P<raw>[^{]*)", then="{")),
            ],
            environments=[
                *(EnvironmentSpec(name, arguments) for name, arguments in _ENVIRONMENTS.items()),
                *(
                    EnvironmentSpec(name, _RawArgumentParser(_code_pattern(name)))
                    for name in _CODE_ENVIRONMENTS
                ),
            ],
        )

    def parse(self, text: str, *, strict: bool = False) -> list[Node]:
        walker = latexwalker.LatexWalker(text, self._context, tolerant_parsing=not strict)
        return list(walker.get_latex_nodes()[0])


def _get_arguments(node: Node) -> list[Node]:
    """Return a node's arguments, with None for an optional one that is omitted."""
    return list(node.nodeargd.argnlist) if node.nodeargd else []


def _get_raw_argument(node: Node) -> str:
    return str(getattr(node.nodeargd, "raw", ""))


def _get_source(argument: Node) -> str:
    text: str = argument.latex_verbatim()
    return text[1:-1] if isinstance(argument, latexwalker.LatexGroupNode) else text


def _strip_comments(text: str) -> str:
    return _COMMENT.sub("", text)


def _read_group(text: str, start: int) -> str:
    """Return the text between the brace at `start` and its matching closing brace."""
    depth = 0
    for brace in _BRACES.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return text[start + 1 : brace.start()]
    return ""


def _find_macros(text: str) -> dict[str, _Macro]:
    macros = {}
    for match in _DEFINITION.finditer(text):
        name, count, default, parameters = match.groups()
        arguments = "{" * (int(count) if count else len(parameters) // 2)
        arguments = arguments if default is None else f"[{arguments[1:]}"
        macros[name] = _Macro(arguments, default or "", _read_group(text, match.end()))
    return macros


def _code_pattern(name: str) -> str:
    language = r"\{\w*\}" if name == "minted" else ""
    return rf"(?s)(?:\[[^\]]*\])?{language}(?P<raw>.*?)(?=\\end\{{{name}\}})"


class _RawArgumentParser(MacroStandardArgsParser):  # type: ignore[misc]
    """Parses a verbatim argument, in which `%` and `\\` are literal, and `then` normal ones."""

    def __init__(self, pattern: str, then: str = "") -> None:
        super().__init__(then)
        self._pattern = re.compile(pattern)

    def parse_args(self, w: Any, pos: int, parsing_state: Any = None) -> tuple[Any, int, int]:
        if not (match := self._pattern.match(w.s, pos)):
            raise latexwalker.LatexWalkerParseError("an argument is not closed", w.s, pos)
        parsed, start, length = super().parse_args(w, match.end(), parsing_state)
        parsed.raw = match["raw"]
        return parsed, pos, start + length - pos


class _HtmlWriter:
    """Renders a LaTeX document as HTML, and collects warnings about what it omits."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._parser = _LatexParser(text)
        self._symbols = latex2text.LatexNodes2Text()
        uncommented = _strip_comments(text)
        self._metadata = {
            match[1]: _read_group(uncommented, match.end())
            for match in _TITLE_OR_AUTHOR.finditer(uncommented)
        }
        self._headings = [
            "title" if self._metadata.get("title") else "",
            *(name if f"\\{name}" in uncommented else "" for name in _HEADINGS[:2]),
            *_HEADINGS[2:],
            "subparagraph",
        ]
        self._headings = list(filter(None, self._headings))
        self._depth = 0
        self._parse_warnings: list[str] = []
        self._unknown_commands: dict[str, None] = {}
        self._unread_files: dict[str, None] = {}

    def render_document(self) -> str:
        start, end = 0, len(self._text)
        if opening := _BODY.search(self._text):
            if not (closing := _END.match(self._text, start := opening.end())):
                raise Invalid(r"it is cut short: it has no \end{document}")
            end = closing.start(1)
        body = self._text[start:end]
        try:
            nodes = self._parser.parse(body, strict=True)
        except latexwalker.LatexWalkerParseError as error:
            line = self._text.count("\n", 0, start + (error.pos or 0)) + 1
            self._parse_warnings.append(
                f"its LaTeX is not understood at line {line:,}: check the text"
            )
            nodes = self._parser.parse(body)
        title, author = (
            self._render_source(self._metadata.get(name, "")) for name in ("title", "author")
        )
        return f"{title and f'<h1>{title}</h1>'}<p>{author}<p>{self._render_all(nodes)}"

    def warnings(self) -> Iterator[str]:
        yield from self._parse_warnings
        if self._unread_files:
            yield f"the files that it names are not read: {_format_names(self._unread_files)}"
        if self._unknown_commands:
            names = _format_names(self._unknown_commands)
            yield f"unknown commands are left out, but not their text: {names}"

    def _render_all(self, nodes: Iterable[Node]) -> str:
        return "".join(map(self._render, nodes))

    def _render_source(self, text: str) -> str:
        self._depth += 1
        html = self._render_all(self._parser.parse(text))
        self._depth -= 1
        return html

    def _render(self, node: Node) -> str:
        match node:
            case latexwalker.LatexCharsNode():
                return _BLANK_LINE.sub("<p>", escape(node.chars)).replace("\n", " ")
            case latexwalker.LatexGroupNode():
                return self._render_all(node.nodelist)
            case latexwalker.LatexMathNode():
                formula = "".join(child.latex_verbatim() for child in node.nodelist)
                return _render_formula(formula, is_block=node.displaytype == "display")
            case latexwalker.LatexSpecialsNode():
                return escape(self._symbols.node_to_text(node))
            case latexwalker.LatexMacroNode():
                return self._render_command(node)
            case latexwalker.LatexEnvironmentNode():
                return self._render_environment(node)
        return ""

    def _render_command(self, node: Node) -> str:
        name, last = node.macroname, [None, *_get_arguments(node)][-1]
        if _IGNORED_COMMANDS.fullmatch(name):
            return ""
        if name in self._headings:
            level = min(self._headings.index(name) + 1, 6)
            return f"</p><h{level}>{self._render(last)}</h{level}><p>"
        if name in _BREAKS:
            return _BREAKS[name]
        if name in _TAGS:
            return f"<{_TAGS[name]}>{self._render(last)}</{_TAGS[name]}>"
        if _WRAPPER_COMMANDS.fullmatch(name):
            return self._render(last)
        if last and _REFERENCES.fullmatch(name):
            return escape(f"[{_get_source(last)}]")
        if last and name in _INCLUDE_COMMANDS:
            self._unread_files[_get_source(last)] = None
            return ""
        match name:
            case "url" | "href":
                url = escape(re.sub(r"\\([#%&_])", r"\1", _get_raw_argument(node)))
                return f'<a href="{url}">{self._render(last) or url}</a>'
            case "verb":
                return f"<code>{escape(_get_raw_argument(node))}</code>"
            case "footnote":
                return f" ({self._render(last)})"
            case "caption":
                return f"<p>{self._render(last)}<p>"
            case "includegraphics" if last:
                return f'<img src="{escape(_get_source(last))}">'
            case "TeX" | "LaTeX":
                return str(name + node.macro_post_space)
        return self._render_other_command(node)

    def _render_other_command(self, node: Node) -> str:
        name = node.macroname
        if (macro := self._parser.definitions.get(name)) and self._depth < _MAX_EXPANSION_DEPTH:
            return self._render_source(macro.expand(node)) + (
                "" if macro.arguments else _trailing_space(node)
            )
        if self._symbols.latex_context.get_macro_spec(name):
            return escape(self._symbols.node_to_text(node))
        self._unknown_commands[f"\\{name}"] = None
        return self._render_all(_get_arguments(node)) + _trailing_space(node)

    def _render_environment(self, node: Node) -> str:
        name = node.environmentname
        if name in ("comment", "tikzpicture"):
            return ""
        if name in _CODE_ENVIRONMENTS:
            return f"<pre>{escape(_get_raw_argument(node))}</pre>"
        if _FORMULAS.fullmatch(name):
            return _render_formula(node.latex_verbatim(), is_block=True)
        if name in _LISTS:
            (_, before), *items = _split(node.nodelist, lambda child: _is_command(child, "item"))
            return "{0}<{1}>{2}</{1}>".format(
                self._render_all(before),
                _LISTS[name],
                "".join(self._render_item(item, nodes) for item, nodes in items),
            )
        if name in _TABLES:
            rows = _split(node.nodelist, lambda child: _is_command(child, "\\", "tabularnewline"))
            return f"<table>{''.join(self._render_row(nodes) for _, nodes in rows)}</table>"
        tag = "blockquote" if name in _QUOTES else "div"
        return f"<{tag}>{self._render_all(node.nodelist)}</{tag}>"

    def _render_item(self, item: Node, nodes: list[Node]) -> str:
        label = self._render_all(_get_arguments(item))
        return f"<li>{label and f'<b>{label}</b> '}{self._render_all(nodes)}</li>"

    def _render_row(self, nodes: list[Node]) -> str:
        cells = [
            (_get_colspan(cell), self._render_all(cell))
            for _, cell in _split(nodes, lambda node: getattr(node, "specials_chars", "") == "&")
        ]
        if not any(text.replace("<p>", "").strip() for _, text in cells):
            return ""
        return "<tr>{}</tr>".format(
            "".join(f'<td colspan="{span}">{text}</td>' for span, text in cells)
        )


def _is_command(node: Node, *commands: str) -> bool:
    return getattr(node, "macroname", None) in commands


def _split(
    nodes: list[Node], is_separator: Callable[[Node], bool]
) -> list[tuple[Node, list[Node]]]:
    """Split nodes at separators. Return each run of nodes with the separator before it."""
    runs: list[tuple[Node, list[Node]]] = [(None, [])]
    for node in nodes:
        if is_separator(node):
            runs.append((node, []))
        else:
            runs[-1][1].append(node)
    return runs


def _get_colspan(cell: list[Node]) -> str:
    spans = (_get_arguments(node) for node in cell if _is_command(node, "multicolumn"))
    return next((escape(_get_source(arguments[0])) for arguments in spans if arguments), "1")


def _trailing_space(command: Node) -> str:
    return " " if command.macro_post_space else ""


def _render_formula(latex: str, *, is_block: bool) -> str:
    text = escape(" ".join(_strip_comments(latex).split()))
    return (
        f"<div><formula>$${text}$$</formula></div>" if is_block else f"<formula>${text}$</formula>"
    )


def _format_names(names: dict[str, None]) -> str:
    listed = ", ".join(name[:80] for name in list(names)[:_MAX_LISTED_NAMES])
    return listed + (
        f" and {len(names) - _MAX_LISTED_NAMES:,} more" * (len(names) > _MAX_LISTED_NAMES)
    )
