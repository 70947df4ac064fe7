"""Convert HTML to Markdown. No resource that a page refers to is loaded."""

import re
import textwrap
from collections.abc import Set
from typing import Any

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from bs4.element import PreformattedString
from markdownify import ATX, MarkdownConverter

from storage.convert.formats import Converted, SourceFile, resolve_link
from storage.errors import Invalid
from storage.files import decode_text, wrap_in_code_fence

_LAYOUT_TABLE_TAGS = ["table", "pre", "h1", "h2", "h3", "h4", "h5", "h6"]
_TABLE_PARTS = ["thead", "tbody", "tfoot", "tr", "td", "th"]
_MAX_SPAN = 1000
"""The largest `colspan` or `rowspan`. Browsers have the same limit for columns."""
_INVISIBLE_TAGS = ["script", "style", "template", "title", "svg", "iframe", "noembed", "noframes"]
_BLOCK_TAGS = [
    *("address", "aside", "center", "dd", "details", "dt", "fieldset", "figure", "footer"),
    *("form", "header", "legend", "main", "nav", "option", "summary"),
]
_MARKER = "list marker"
"""The attribute that holds a list item's number. The space keeps a page from setting it."""
_PERMALINKS = ("¶", "#", "§", "🔗")
_LANGUAGE = re.compile(r"\blang(?:uage)?-([\w+#-]+)")
_MARKUP = re.compile(r"[\\`*\[\]]|~(?=~)|<(?=\S|$)|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_LINE_START = re.compile(r"^( ?)(>|#+(?= |$)|\+(?= |$)|-+(?= |$)|=+$)", re.MULTILINE)
_NUMBER_AT_LINE_START = re.compile(r"^( ?\d{1,9})([.)])(?= |$)", re.MULTILINE)


def convert(source: SourceFile) -> Converted:
    text = decode_text(source.data, source.charset or _declared_charset(source.data))
    if "\0" in text:
        raise Invalid("it holds binary data, not html")
    return Converted(to_markdown(text, source.url or ""))


def to_markdown(html: str, url: str = "") -> str:
    """Convert an HTML page to Markdown, resolving its relative links against `url`."""
    page = BeautifulSoup(html, "lxml", huge_tree=True)
    title = page.head and page.head.title and page.head.title.get_text().strip()
    for tag in page.find_all(_INVISIBLE_TAGS):
        tag.extract()
    for comment in [node for node in page.descendants if isinstance(node, PreformattedString)]:
        comment.extract()
    if title and page.body and page.body.get_text(strip=True) and not page.h1:
        page.body.insert(0, page.new_tag("h1", string=title))
    for tag in page.find_all(_BLOCK_TAGS):
        tag.name = "div"
    for table in page.find_all("table"):
        _flatten_table(table, page)
    _number_items(page)
    _resolve_links(page, url)
    writer = _MarkdownWriter(heading_style=ATX, table_infer_header=True)
    return writer.convert_soup(page)


def _declared_charset(data: bytes) -> str | None:
    label = EncodingDetector.find_declared_encoding(data, is_html=True)
    # As in browsers: a declaration that could be read as ASCII is not in UTF-16.
    return None if label and label.startswith(("utf-16", "unicode")) else label


def _flatten_table(table: Tag, page: BeautifulSoup) -> None:
    """Rewrite a table as the plain grid that Markdown can hold, each value under its heading.

    A table that is used only for page layout becomes blocks.
    """
    rows = table.find_all("tr")
    if not rows or table.find(_LAYOUT_TABLE_TAGS):
        parts = [tag for tag in table.find_all(_TABLE_PARTS) if tag.find_parent("table") is table]
        for tag in (table, *parts):
            tag.name = "div"
        return
    grid = _build_grid(rows)
    width = max(map(len, grid))
    body = page.new_tag("table")
    for cells in filter(None, grid):
        row = page.new_tag("tr")
        # Markdown pads a short row, and truncates one that is longer than the first.
        padding = [None] * (0 if body.contents else width - len(cells))
        row.extend([cell or page.new_tag("td") for cell in (*cells, *padding)])
        body.append(row)
    for row in rows:
        row.name = "div"
    table.name = "div"  # This keeps the remaining content, such as the caption.
    table.insert_after(body)


def _build_grid(rows: list[Tag]) -> list[list[Tag | None]]:
    """Expand the row and column spans, with None for each cell that a span covers."""
    grid = []
    covered_until: dict[int, int] = {}
    for number, row in enumerate(rows):
        cells: list[Tag | None] = []
        for cell in row.find_all(["td", "th"]):
            while covered_until.get(len(cells), 0) > number:
                cells.append(None)
            columns, end = _pop_span(cell, "colspan"), number + _pop_span(cell, "rowspan")
            covered_until |= dict.fromkeys(range(len(cells), len(cells) + columns), end)
            cells += [cell, *[None] * (columns - 1)]
        grid.append(cells)
    return grid


def _pop_span(cell: Tag, name: str) -> int:
    value = str(cell.attrs.pop(name, "")).strip()
    return min(max(int(value[:9]), 1), _MAX_SPAN) if value.isdecimal() else 1


def _number_items(page: BeautifulSoup) -> None:
    """Number the items of ordered lists in one pass. markdownify would take quadratic time."""
    for numbered in page.find_all("ol"):
        number = _read_number(numbered, "start", 1)
        for item in numbered.find_all("li", recursive=False):
            number = _read_number(item, "value", number)
            item[_MARKER], number = f"{number}.", number + 1


def _read_number(tag: Tag, name: str, default: int) -> int:
    value = str(tag.get(name, "")).strip()
    return int(value) if value.isdecimal() and len(value) < 9 else default


def _resolve_links(page: BeautifulSoup, url: str) -> None:
    """Make links absolute, and remove permalink anchors and unsafe URLs."""
    if base := page.find("base", href=True):
        url = resolve_link(str(base["href"]), url) or url
    for tag in page.find_all(["a", "img", "video", "source"]):
        if str(tag.get("href")).startswith("#") and tag.get_text(strip=True) in _PERMALINKS:
            tag.extract()
        tag.attrs.pop("title", None)
        for name in {"href", "src", "poster"} & tag.attrs.keys():
            tag[name] = resolve_link(str(tag[name]), url) or ""


class _MarkdownWriter(MarkdownConverter):
    """A Markdown writer that escapes text with as few backslashes as keep it from being markup."""

    def escape(self, text: str, parent_tags: Set[str]) -> str:
        text = _MARKUP.sub(r"\\\g<0>", text)
        if "_inline" in parent_tags:
            return text
        return _NUMBER_AT_LINE_START.sub(r"\1\\\2", _LINE_START.sub(r"\1\\\2", text))

    def convert_a(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        href = str(el.get("href", ""))
        if "_noformat" in parent_tags or not href or not text.strip():
            return text
        if el.find(re.compile(r"^(h[1-6]|p|div|ul|ol|pre|table)$")):  # A link holds no blocks.
            return f"{text.rstrip()}\n\n[{self.escape(href, parent_tags)}]({href})\n\n"
        before, after = " " * text[0].isspace(), " " * text[-1].isspace()
        return f"{before}[{' '.join(text.split())}]({href}){after}"

    def convert_img(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        alt = self.escape(" ".join(str(el.get("alt", "")).split()), parent_tags)
        return f"![{alt}]({el['src']})" if el.get("src") else alt

    def convert_li(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        marker = f"{el.get(_MARKER, '-')} "
        item = textwrap.indent(text.strip(), " " * len(marker)).lstrip(" ")
        return item and f"{marker}{item}\n"

    def convert_pre(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        classes = [name for tag in (el, el.code) if tag for name in tag.get_attribute_list("class")]
        language = _LANGUAGE.search(" ".join(classes))
        code = text.strip("\r\n")
        return code and f"\n\n{wrap_in_code_fence(language[1] if language else '', code)}\n"

    def convert_td(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        return " {} |".format(" ".join(text.split()).replace("|", r"\|"))

    convert_th = convert_td

    def convert_formula(self, el: Tag, text: str, **_: Any) -> str:
        """Convert the `<formula>` tag, in which the `latex` module passes mathematics through."""
        return el.get_text().replace("<", r"\lt ")
