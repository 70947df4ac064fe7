"""LaTeX, by way of HTML. It is parsed and never run, and no file that it names is read.

Parsing LaTeX: the arguments that its commands take, and those that a file defines.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import Any, NamedTuple

from pylatexenc import latex2text, latexwalker
from pylatexenc.macrospec import EnvironmentSpec, MacroSpec, MacroStandardArgsParser

from storage.convert import html
from storage.convert.formats import Converted, Source
from storage.errors import Invalid
from storage.files import text_of

Node = Any

HEADINGS = ("part", "chapter", "section", "subsection", "subsubsection", "paragraph")
CODE = ("verbatim", "Verbatim", "lstlisting", "minted", "comment")
TABLES = {"tabular": "[{", "tabular*": "{[{", "tabularx": "{[{", "longtable": "[{"}

_ARGUMENTS = {
    **dict.fromkeys((*HEADINGS, "subparagraph", "caption"), "*[{"),
    **dict.fromkeys(("title", "author", "bibitem"), "[{"),
    **dict.fromkeys(("cline", "pageref", "pagestyle", "thispagestyle", "index"), "{"),
    **dict.fromkeys(("bibliographystyle", "subfile", "hypertarget"), "{"),
    **dict.fromkeys(("lstinputlisting", "verbatiminput"), "[{"),
    "multicolumn": "{{{",
    "multirow": "[{{{",
}
_ENVIRONMENTS = TABLES | {"minipage": "[[[{", "thebibliography": "{", "multicols": "{"}
_BRACED = r"\s*\{(?P<raw>[^{}]*)\}"
_DEFINITION = re.compile(
    r"\\(?:(?:new|renew|provide)command\*?\s*\{?|def\s*)\\([A-Za-z]+)\s*\}?\s*"
    r"(?:\[(\d)\]\s*(?:\[([^\]]*)\])?|((?:#\d)*))\s*(?=\{)"
)
_BRACES = re.compile(r"\\.|[{}]")
_COMMENT = re.compile(r"(?<!\\)%.*")


class Definition(NamedTuple):
    arguments: str
    default: str
    body: str

    def applied_to(self, node: Node) -> str:
        given = [self.default if each is None else source_of(each) for each in arguments_of(node)]
        return re.sub(
            "#([1-9])", lambda use: "".join(given[int(use[1]) - 1 : int(use[1])]), self.body
        )


class Parser:
    def __init__(self, text: str) -> None:
        self.definitions = _definitions(without_comments(text))
        self._context = latexwalker.get_default_latex_context_db()
        own = {name: each.arguments for name, each in self.definitions.items()}
        self._context.add_context_category(
            "mddbd",
            prepend=True,
            macros=[
                *(MacroSpec(*each) for each in (own | _ARGUMENTS).items()),
                MacroSpec("url", _Raw(_BRACED)),
                MacroSpec("href", _Raw(_BRACED, then="{")),
                MacroSpec("verb", _Raw(r"\*?(.)(?P<raw>.*?)\1")),
                MacroSpec("def", _Raw(r"(?P<raw>[^{]*)", then="{")),
                MacroSpec("cmidrule", _Raw(r"(?P<raw>[^{]*)", then="{")),
            ],
            environments=[
                *(EnvironmentSpec(*each) for each in _ENVIRONMENTS.items()),
                *(EnvironmentSpec(name, _Raw(_code_in(name))) for name in CODE),
            ],
        )

    def nodes(self, text: str, *, strictly: bool = False) -> list[Node]:
        walker = latexwalker.LatexWalker(text, self._context, tolerant_parsing=not strictly)
        return list(walker.get_latex_nodes()[0])


def arguments_of(node: Node) -> list[Node]:
    """None stands for an optional one that is not given."""
    return list(node.nodeargd.argnlist) if node.nodeargd else []


def raw_of(node: Node) -> str:
    return str(getattr(node.nodeargd, "raw", ""))


def source_of(argument: Node) -> str:
    text: str = argument.latex_verbatim()
    return text[1:-1] if isinstance(argument, latexwalker.LatexGroupNode) else text


def without_comments(text: str) -> str:
    return _COMMENT.sub("", text)


def group_at(text: str, start: int) -> str:
    """What is between the brace at `start` and its partner."""
    depth = 0
    for brace in _BRACES.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return text[start + 1 : brace.start()]
    return ""


def _definitions(text: str) -> dict[str, Definition]:
    found = {}
    for each in _DEFINITION.finditer(text):
        name, count, default, parameters = each.groups()
        arguments = "{" * (int(count) if count else len(parameters) // 2)
        arguments = arguments if default is None else f"[{arguments[1:]}"
        found[name] = Definition(arguments, default or "", group_at(text, each.end()))
    return found


def _code_in(name: str) -> str:
    language = r"\{\w*\}" if name == "minted" else ""
    return rf"(?s)(?:\[[^\]]*\])?{language}(?P<raw>.*?)(?=\\end\{{{name}\}})"


class _Raw(MacroStandardArgsParser):  # type: ignore[misc]
    """Takes an argument in which `%` and `\\` mean nothing, and `then` the usual ones."""

    def __init__(self, pattern: str, then: str = "") -> None:
        super().__init__(then)
        self._pattern = re.compile(pattern)

    def parse_args(self, w: Any, pos: int, parsing_state: Any = None) -> tuple[Any, int, int]:
        if not (found := self._pattern.match(w.s, pos)):
            raise latexwalker.LatexWalkerParseError("an argument is not closed", w.s, pos)
        parsed, start, length = super().parse_args(w, found.end(), parsing_state)
        parsed.raw = found["raw"]
        return parsed, pos, start + length - pos


_BODY = re.compile(r"^[^%\n]*?\\begin\s*\{document\}", re.MULTILINE)
_END = re.compile(r"(?s).*(\\end\s*\{document\})")
_FRONT = re.compile(r"\\(title|author)\s*(?:\[[^\]]*\])?\s*(?=\{)")
_INPUT_ENCODING = re.compile(rb"^\s*\\usepackage\[(latin[12]|cp125\d|koi8-r)\]\{inputenc\}", re.M)
_BLANK_LINE = re.compile(r"\n\s*\n")
_MAX_EXPANSIONS_DEEP = 16
_LISTED_NAMES = 10

_TAGS = {"emph": "em", "textit": "em", "textsl": "em", "textbf": "b", "texttt": "code"}
_BREAKS = {"\\": "<br>", "newline": "<br>", "par": "<p>", "and": ", ", "bibitem": "<p>"}
_LISTS = {"itemize": "ul", "description": "ul", "enumerate": "ol"}
_QUOTES = ("quote", "quotation", "abstract")
_FORMULAS = re.compile(r"(equation|align|alignat|flalign|eqnarray|gather|multline|displaymath)\*?")
_OTHER_FILES = ("input", "include", "subfile", "bibliography", "lstinputlisting", "verbatiminput")
_REFERENCES = re.compile(r"(auto|eq|page|c|C)?ref|[cC]ite[a-z]*")
_SHOW_THEIR_LAST_ARGUMENT = re.compile(
    r"text(rm|sf|sc|up|md|color)?|mbox|underline|multi(column|row)|f?colorbox|keywords"
)
_SHOW_NOTHING = re.compile(
    r"title|author|date|today|maketitle|label|index|noindent|centering|raggedright|protect|def"
    r"|(new|renew|provide)(command|environment)|[hv](space|fill)|(new|clear)page|tableofcontents"
    r"|[hc]line|(top|mid|cmid|bottom)rule|noalign|end(first)?head|end(last)?foot|(this)?pagestyle"
    r"|documentclass|usepackage|set(length|counter)|bibliographystyle|hypertarget|appendix|color"
    r"|(small|med|big)skip|tiny|small|(script|footnote|normal)size|[lL]arge|LARGE|[hH]uge"
    r"|bf|it|em|tt|rm|sc|bfseries|itshape|ttfamily|[-/@]"
)


def convert(source: Source) -> Converted:
    declared = _INPUT_ENCODING.search(source.data)
    text = text_of(source.data, source.charset or (declared[1].decode() if declared else None))
    if "\0" in text:
        raise Invalid("it holds binary data, not LaTeX")
    writer = _Writer(text.replace("\r\n", "\n").replace("\r", "\n"))
    return Converted(html.markdown_of(writer.document()), (*writer.warnings(),))


class _Writer:
    def __init__(self, text: str) -> None:
        self._text = text
        self._parser = Parser(text)
        self._symbols = latex2text.LatexNodes2Text()
        bare = without_comments(text)
        self._front = {each[1]: group_at(bare, each.end()) for each in _FRONT.finditer(bare)}
        self._headings = [
            "title" if self._front.get("title") else "",
            *(name if f"\\{name}" in bare else "" for name in HEADINGS[:2]),
            *HEADINGS[2:],
            "subparagraph",
        ]
        self._headings = list(filter(None, self._headings))
        self._depth = 0
        self._faults: list[str] = []
        self._unknown: dict[str, None] = {}
        self._unread: dict[str, None] = {}

    def document(self) -> str:
        start, end = 0, len(self._text)
        if opening := _BODY.search(self._text):
            if not (closing := _END.match(self._text, start := opening.end())):
                raise Invalid(r"it is cut short: it has no \end{document}")
            end = closing.start(1)
        body = self._text[start:end]
        try:
            nodes = self._parser.nodes(body, strictly=True)
        except latexwalker.LatexWalkerParseError as error:
            line = self._text.count("\n", 0, start + (error.pos or 0)) + 1
            self._faults.append(f"its LaTeX is not understood at line {line:,}: check the text")
            nodes = self._parser.nodes(body)
        title, author = (self._expanded(self._front.get(each, "")) for each in ("title", "author"))
        return f"{title and f'<h1>{title}</h1>'}<p>{author}<p>{self._all(nodes)}"

    def warnings(self) -> Iterator[str]:
        yield from self._faults
        if self._unread:
            yield f"the files that it names are not read: {_listed(self._unread)}"
        if self._unknown:
            yield f"unknown commands are left out, but not their text: {_listed(self._unknown)}"

    def _all(self, nodes: Iterable[Node]) -> str:
        return "".join(map(self._one, nodes))

    def _expanded(self, text: str) -> str:
        self._depth += 1
        html = self._all(self._parser.nodes(text))
        self._depth -= 1
        return html

    def _one(self, node: Node) -> str:
        match node:
            case latexwalker.LatexCharsNode():
                return _BLANK_LINE.sub("<p>", escape(node.chars)).replace("\n", " ")
            case latexwalker.LatexGroupNode():
                return self._all(node.nodelist)
            case latexwalker.LatexMathNode():
                formula = "".join(each.latex_verbatim() for each in node.nodelist)
                return _formula(formula, is_block=node.displaytype == "display")
            case latexwalker.LatexSpecialsNode():
                return escape(self._symbols.node_to_text(node))
            case latexwalker.LatexMacroNode():
                return self._command(node)
            case latexwalker.LatexEnvironmentNode():
                return self._environment(node)
        return ""

    def _command(self, node: Node) -> str:
        name, last = node.macroname, [None, *arguments_of(node)][-1]
        if _SHOW_NOTHING.fullmatch(name):
            return ""
        if name in self._headings:
            level = min(self._headings.index(name) + 1, 6)
            return f"</p><h{level}>{self._one(last)}</h{level}><p>"
        if name in _BREAKS:
            return _BREAKS[name]
        if name in _TAGS:
            return f"<{_TAGS[name]}>{self._one(last)}</{_TAGS[name]}>"
        if _SHOW_THEIR_LAST_ARGUMENT.fullmatch(name):
            return self._one(last)
        if last and _REFERENCES.fullmatch(name):
            return escape(f"[{source_of(last)}]")
        if last and name in _OTHER_FILES:
            self._unread[source_of(last)] = None
            return ""
        match name:
            case "url" | "href":
                url = escape(re.sub(r"\\([#%&_])", r"\1", raw_of(node)))
                return f'<a href="{url}">{self._one(last) or url}</a>'
            case "verb":
                return f"<code>{escape(raw_of(node))}</code>"
            case "footnote":
                return f" ({self._one(last)})"
            case "caption":
                return f"<p>{self._one(last)}<p>"
            case "includegraphics" if last:
                return f'<img src="{escape(source_of(last))}">'
            case "TeX" | "LaTeX":
                return str(name + node.macro_post_space)
        return self._other_command(node)

    def _other_command(self, node: Node) -> str:
        name = node.macroname
        if (own := self._parser.definitions.get(name)) and self._depth < _MAX_EXPANSIONS_DEEP:
            return self._expanded(own.applied_to(node)) + ("" if own.arguments else _space(node))
        if self._symbols.latex_context.get_macro_spec(name):
            return escape(self._symbols.node_to_text(node))
        self._unknown[f"\\{name}"] = None
        return self._all(arguments_of(node)) + _space(node)

    def _environment(self, node: Node) -> str:
        name = node.environmentname
        if name in ("comment", "tikzpicture"):
            return ""
        if name in CODE:
            return f"<pre>{escape(raw_of(node))}</pre>"
        if _FORMULAS.fullmatch(name):
            return _formula(node.latex_verbatim(), is_block=True)
        if name in _LISTS:
            (_, before), *items = _split(node.nodelist, lambda each: _is(each, "item"))
            return "{0}<{1}>{2}</{1}>".format(
                self._all(before), _LISTS[name], "".join(self._item(*each) for each in items)
            )
        if name in TABLES:
            rows = _split(node.nodelist, lambda each: _is(each, "\\", "tabularnewline"))
            return f"<table>{''.join(self._row(nodes) for _, nodes in rows)}</table>"
        tag = "blockquote" if name in _QUOTES else "div"
        return f"<{tag}>{self._all(node.nodelist)}</{tag}>"

    def _item(self, item: Node, nodes: list[Node]) -> str:
        label = self._all(arguments_of(item))
        return f"<li>{label and f'<b>{label}</b> '}{self._all(nodes)}</li>"

    def _row(self, nodes: list[Node]) -> str:
        cells = [
            (_columns(each), self._all(each))
            for _, each in _split(nodes, lambda each: getattr(each, "specials_chars", "") == "&")
        ]
        if not any(text.replace("<p>", "").strip() for _, text in cells):
            return ""
        return "<tr>{}</tr>".format("".join(f'<td colspan="{n}">{text}</td>' for n, text in cells))


def _is(node: Node, *commands: str) -> bool:
    return getattr(node, "macroname", None) in commands


def _split(nodes: list[Node], is_mark: Callable[[Node], bool]) -> list[tuple[Node, list[Node]]]:
    """Each run of nodes, with the mark that came before it."""
    runs: list[tuple[Node, list[Node]]] = [(None, [])]
    for node in nodes:
        if is_mark(node):
            runs.append((node, []))
        else:
            runs[-1][1].append(node)
    return runs


def _columns(cell: list[Node]) -> str:
    spans = (arguments_of(each) for each in cell if _is(each, "multicolumn"))
    return next((escape(source_of(each[0])) for each in spans if each), "1")


def _space(command: Node) -> str:
    return " " if command.macro_post_space else ""


def _formula(latex: str, *, is_block: bool) -> str:
    text = escape(" ".join(without_comments(latex).split()))
    return (
        f"<div><formula>$${text}$$</formula></div>" if is_block else f"<formula>${text}$</formula>"
    )


def _listed(names: dict[str, None]) -> str:
    listed = ", ".join(name[:80] for name in list(names)[:_LISTED_NAMES])
    return listed + (f" and {len(names) - _LISTED_NAMES:,} more" * (len(names) > _LISTED_NAMES))
