"""Find the formulas of an HTML page, and write them in TeX."""

import re

from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString, PageElement

_RENDERED = re.compile(
    r"^(katex(-display)?|mwe-math-element|MathJax(_(Preview|Display|SVG(_Display)?|CHTML))?"
    r"|MJXc-display)$"
)
"""The classes of the elements in which KaTeX, MediaWiki and MathJax draw a formula."""
_SOURCE = re.compile(r"^(math|arithmatex|latex|tex|js-(inline|display)-math)$")
"""The classes of the elements in which generators leave a formula's TeX."""
_TYPESETTER = re.compile("mathjax|katex", re.IGNORECASE)
_EQUATION = r"\{(?:equation|align|alignat|eqnarray|gather|multline)\*?\}"
_DELIMITED = re.compile(
    r"(?s)\$\$(?P<dollars>[^$]++)\$\$|\\\[(?P<brackets>(?:(?!\\[\[\]])\\?.)++)\\\]"
    r"|\\\((?P<parentheses>(?:(?!\\[()])\\?.)++)\\\)|\$(?P<dollar>[^\s$][^$]*+)(?<!\s)\$(?!\d)"
    rf"|(?P<environment>\\begin{_EQUATION}(?:(?!\\(?:begin|end){_EQUATION}).)*+\\end{_EQUATION})"
)
_DISPLAYED = ("dollars", "brackets", "environment")
_TEX_COMMENT = re.compile(r"(?<!\\)%.*")
_TEX_SPECIAL = re.compile(r"[#$%&_{}]")
_MEDIAWIKI_STYLE = re.compile(r"(?s)\s*\{\\(?:display|text)style (.*)\}\s*")
_INVISIBLE_OPERATORS = dict.fromkeys(range(0x2061, 0x2065))
_LAYOUTS = {
    "mfrac": r"\frac{{{0}}}{{{1}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    "msup": "{base}^{{{1}}}",
    "msub": "{base}_{{{1}}}",
    "msubsup": "{base}_{{{1}}}^{{{2}}}",
    "munder": r"\underset{{{1}}}{{{0}}}",
    "mover": r"\overset{{{1}}}{{{0}}}",
    "munderover": "{base}_{{{1}}}^{{{2}}}",
}
"""The TeX for each MathML element whose children are its arguments."""
_ACCENTS = {
    **dict.fromkeys("^\u02c6\u0302", "hat"),
    **dict.fromkeys("~\u02dc\u0303", "tilde"),
    **dict.fromkeys("\u00af\u203e\u2015\u0304\u0305", "overline"),
    **dict.fromkeys("\u2192\u20d7", "vec"),
    **dict.fromkeys("\u02d9\u0307", "dot"),
    **dict.fromkeys("\u00a8\u0308", "ddot"),
}


def mark_formulas(page: BeautifulSoup) -> None:
    """Replace each formula, however it is marked up, with one `<formula>` tag that holds TeX."""
    scripts = page.find_all("script")
    for script in scripts:
        if (kind := str(script.get("type", ""))).startswith("math/tex"):
            while (drawn := script.find_previous_sibling()) and _is_rendering(drawn):
                drawn.extract()
            _replace(script, page, script.get_text(), is_block="display" in kind)
    for math in page.find_all(re.compile(r"^(\w+:)?math$")):
        outermost = [math, *filter(_is_rendering, math.parents)][-1]
        _replace(outermost, page, _read_math(math), is_block=math.get("display") == "block")
    for tag in page.find_all(class_=_SOURCE):
        if tag.name == "img" and (alt := str(tag.get("alt", ""))):
            _replace(tag, page, alt, is_block=False)
        elif tag.name != "pre":
            _mark_delimited(tag, page)
    if any(_TYPESETTER.search(f"{script.get('src')}{script.string}") for script in scripts):
        _mark_delimited(page, page)


def _is_rendering(tag: Tag) -> bool:
    return tag.name == "mjx-container" or any(map(_RENDERED.match, tag.get_attribute_list("class")))


def _new_formula(page: BeautifulSoup, tex: str, *, is_block: bool) -> Tag:
    tex = " ".join(_TEX_COMMENT.sub("", tex).split())
    fence = "$$" if is_block else "$"
    formula = page.new_tag("formula", string=tex and f"{fence}{tex}{fence}")
    if not is_block:
        return formula
    block = page.new_tag("div")
    block.append(formula)
    return block


def _replace(tag: Tag, page: BeautifulSoup, tex: str, *, is_block: bool) -> None:
    # `replace_with` would search the tag's siblings, which takes quadratic time in all.
    tag.clear()
    tag.name, tag.attrs, tag.can_be_empty_element = "span", {}, False
    tag.append(_new_formula(page, tex, is_block=is_block))


def _mark_delimited(root: Tag, page: BeautifulSoup) -> None:
    """Mark the formulas that a script would find by their delimiters."""
    for text in root.find_all(string=_DELIMITED):
        if type(text) is not NavigableString or text.find_parent(["pre", "code", "formula"]):
            continue
        span, end = page.new_tag("span"), 0
        for match in _DELIMITED.finditer(text):
            kind = str(match.lastgroup)
            formula = _new_formula(page, match[kind], is_block=kind in _DISPLAYED)
            span.extend([text[end : match.start()], formula])
            end = match.end()
        span.append(text[end:])
        text.replace_with(span)


def _read_math(math: Tag) -> str:
    annotation = math.find(encoding=re.compile(r"(?i)^(application/x-)?(la)?tex$"))
    tex = annotation.get_text() if annotation else str(math.get("data-latex", ""))
    if not tex and "\\" in (alt := str(math.get("alttext", ""))):
        tex = alt
    styled = _MEDIAWIKI_STYLE.fullmatch(tex)
    return styled[1] if styled else tex or _write_tex(math)


def _write_tex(node: PageElement) -> str:
    """Translate presentation MathML. Symbols stay Unicode characters."""
    if not isinstance(node, Tag):
        text = node.get_text().translate(_INVISIBLE_OPERATORS).strip()
        return _TEX_SPECIAL.sub(r"\\\g<0>", text.replace("\\", r"\backslash "))
    name = node.name.rpartition(":")[2]
    children = [child for child in node.children if isinstance(child, Tag) or str(child).strip()]
    parts = list(map(_write_tex, children))
    content = "".join(parts)
    if name in _LAYOUTS:
        first, second, third, *_ = *parts, "", "", ""
        if name == "mover" and second in _ACCENTS:
            return rf"\{_ACCENTS[second]}{{{first}}}"
        if name == "mfrac" and re.fullmatch("0[a-z]*", str(node.get("linethickness"))):
            return rf"{{{first} \atop {second}}}"
        base = first if len(first) == 1 or first.isdecimal() else f"{{{first}}}"
        return _LAYOUTS[name].format(first, second, third, base=base)
    match name:
        case "annotation" | "annotation-xml" | "mphantom":
            return ""
        case "mi" | "mo" if len(content) > 1 and content.isalpha():
            return rf"\operatorname{{{content}}}"
        case "mtext" | "ms" if content:
            return r"\text{{{}}}".format(_TEX_SPECIAL.sub(r"\\\g<0>", node.get_text()))
        case "mspace":
            return rf"\,{content}"
        case "msqrt":
            return rf"\sqrt{{{content}}}"
        case "mfenced":
            opening, closing = node.get("open", "("), node.get("close", ")")
            inner = str(node.get("separators", ","))[:1].join(parts)
            return f"{_write_tex(NavigableString(str(opening)))}{inner}" + _write_tex(
                NavigableString(str(closing))
            )
        case "mtable":
            return r"\begin{{matrix}}{}\end{{matrix}}".format(r" \\ ".join(parts))
        case "mtr" | "mlabeledtr":
            return " & ".join(parts)
        case "mmultiscripts" if parts:
            names = [getattr(child, "name", "") for child in children]
            split = names.index("mprescripts") if "mprescripts" in names else len(parts)
            return _write_scripts(parts[split + 1 :]) + parts[0] + _write_scripts(parts[1:split])
    return content


def _write_scripts(parts: list[str]) -> str:
    pairs = zip(parts[::2], parts[1::2], strict=False)
    return "".join(f"{{}}_{{{below}}}^{{{above}}}" for below, above in pairs)
