"""Reduce the markup of syntax highlighters to the lines of the code."""

import re

from bs4 import BeautifulSoup, Tag

from storage.convert.formats import MONOSPACE_FONT
from storage.convert.superscripts import write_script

_GUTTER = re.compile(
    r"(?i)gutter|line[-_]?(?:no|num)|blob-num|hljs-ln-n|crayon-nums|(?<!\S)(?:ln|lnt|lntd|gl) "
    r"|user-select: ?none|select-none"
)
"""Matches the class or style of an element that holds line numbers."""
_PADDED = re.compile(r"(?:padding|margin)-right")
_NUMBERS = re.compile(r"[\d\s.:|]*")
_CODE_CELL = re.compile(r"(?i)code|line")
_LINE = re.compile(r"(?:(?:code|token|ec|cm|highlight)[-_]?)?line", re.IGNORECASE)
_LINE_TAGS = ("div", "p", "li", "tr", "pre")
_CODE_CONTAINERS = {
    "fragment": "line",
    "cm-content": "cm-line",
    "CodeMirror-code": "CodeMirror-line",
}
"""The classes of Doxygen's and CodeMirror's code blocks, each with the class of its lines."""
_PREFORMATTED = re.compile(r"(?i)white-space: ?pre(?!-line)")
_LANGUAGE = re.compile(
    r"(?:\blang(?:uage)?-|\bhighlight-(?:source-)?|\bbrush: ?|\bsourceCode (?:numberSource )?)"
    r"(?!(?:default|none|plaintext|fallback)\b)([\w+#-]+)"
)
_MAX_WRAPPERS = 3


def simplify_code(page: BeautifulSoup) -> None:
    """Turn each code block into a `<pre>` that holds only text, with its language as `lang`."""
    for table in page.find_all("table"):
        if cells := _find_code_cells(table):
            block = page.new_tag("pre", attrs={"class": f"language-{_find_language(cells[0])}"})
            for cell in cells:
                cell.name, cell.attrs = "div", {}
                _drop_layout_space(cell)
                block.append(cell)
            captions = table.find_all(["caption", "th"])
            for caption in captions:
                caption.name = "p"
            table.replace_with(*captions, block)
    for block in page.find_all("pre"):
        for gutter in _find_gutters_beside(block):
            gutter.extract()
    for tag in page.find_all(["div", "code"]):
        if _is_code_block(tag) and not tag.find_parent("pre") and not tag.find_parent("code"):
            _drop_layout_space(tag)
            tag.name = "pre"
    for block in [block for block in page.find_all("pre") if not block.find_parent("pre")]:
        block["lang"] = _find_language(block)
        block.string = _CodeText(block).text


def _describe(tag: Tag) -> str:
    return " ".join([*tag.get_attribute_list("class"), str(tag.get("style", ""))])


def _is_gutter(tag: Tag) -> bool:
    # A block's or a line's own class may say that it has line numbers.
    if tag.name in ("pre", "code") or _has_line_class(tag):
        return False
    if _GUTTER.search(description := _describe(tag)):
        return all(map(_NUMBERS.fullmatch, tag.strings))
    return bool(_PADDED.search(description)) and (tag.string or "").strip().isdecimal()


def _has_line_class(tag: Tag) -> bool:
    return any(map(_LINE.fullmatch, tag.get_attribute_list("class")))


def _find_gutters_beside(block: Tag) -> list[Tag]:
    """Return the columns of line numbers that are next to a code block or its wrapper."""
    neighbors = (
        neighbor
        for tag in (block, *block.find_parents("div", limit=1))
        for neighbor in (tag.find_previous_sibling(), tag.find_next_sibling())
    )
    columns = (tag for tag in neighbors if tag and tag.name == "div")
    return [tag for tag in columns if _is_gutter(tag) and tag.get_text(strip=True)]


def _find_code_cells(table: Tag) -> list[Tag]:
    """Return the cells of code if the table only sets line numbers beside them."""
    code_cells = []
    for row in table.find_all("tr"):
        cells = row.find_all(["td", "th"], recursive=False)
        if [cell.name for cell in cells] == ["th"]:  # The file's name is above the code.
            continue
        if len(cells) != 2 or not _NUMBERS.fullmatch(cells[0].get_text()):
            return []
        numbers, code = cells
        is_code = code.find(["pre", "code"]) or _CODE_CELL.search(_describe(code))
        if not is_code or not (_is_gutter(numbers) or (numbers.pre and code.pre)):
            return []
        code_cells.append(code)
    return code_cells


def _is_code_block(tag: Tag) -> bool:
    """Tell whether an element other than `<pre>` shows lines of code."""
    description = _describe(tag)
    if tag.name == "code":
        keeps_newlines = _PREFORMATTED.search(description) and "\n" in tag.get_text().strip()
        return bool(keeps_newlines or tag.find(["br", "div"]))
    if _PREFORMATTED.search(description) and MONOSPACE_FONT.search(description):
        return True
    lines = (_CODE_CONTAINERS.get(name) for name in tag.get_attribute_list("class"))
    return any(line and tag.find(class_=line) for line in lines)


def _drop_layout_space(container: Tag) -> None:
    """Remove the white space around blocks, which a browser shows only inside `<pre>`."""
    for block in container.find_all(_LINE_TAGS):
        for space in (block.previous_sibling, block.next_sibling):
            if isinstance(space, str) and space.isspace() and not block.find_parent("pre"):
                space.extract()


def _find_language(block: Tag) -> str:
    inner = [block.code, block.pre, block]
    for tag in filter(None, [*inner, *block.find_parents(limit=_MAX_WRAPPERS)]):
        declared = tag.get("data-lang") or tag.get("data-language")
        declared = declared or (tag.get("lang") if tag.name == "pre" else None)
        if language := _LANGUAGE.search(f"lang-{declared}" if declared else _describe(tag)):
            return language[1]
    return ""


class _CodeText:
    """The text of a code block, whose lines end in newlines, in `<br>` or with their elements."""

    def __init__(self, block: Tag) -> None:
        self._parts: list[str] = []
        self._is_line_ended = False
        """Whether a line's element has closed, and the text has had no newline for it yet."""
        self._read(block)
        self.text = "".join(self._parts)

    def _write(self, text: str) -> None:
        if self._is_line_ended and not text.startswith("\n"):
            self._parts.append("\n")
        self._is_line_ended = False
        self._parts.append(text)

    def _read(self, parent: Tag) -> None:
        for node in parent.children:
            if not isinstance(node, Tag):
                if text := str(node).replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " "):
                    self._write(text)
            elif node.name == "br":
                self._write("\n")
            elif node.name in ("sup", "sub"):
                self._write(write_script(node.name, node.get_text(), is_code=True))
            elif node.name == "button" or _is_gutter(node):
                continue
            elif node.name in _LINE_TAGS or _has_line_class(node) or node.has_attr("data-line"):
                self._read_line(node)
            else:
                self._read(node)

    def _read_line(self, line: Tag) -> None:
        if self._is_line_ended or (self._parts and not self._parts[-1].endswith("\n")):
            self._write("\n")
        count = len(self._parts)
        self._read(line)
        if len(self._parts) == count or not self._parts[-1].endswith("\n"):
            self._is_line_ended = True
