"""HTML. Nothing that a page refers to is loaded.

An HTML table as the plain grid that Markdown can hold.
"""

import re
import textwrap
from collections.abc import Set
from typing import Any

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from bs4.element import PreformattedString
from markdownify import ATX, MarkdownConverter

from storage.convert.formats import Converted, Source, destination
from storage.errors import Invalid
from storage.files import fenced, text_of

_TOO_MUCH_FOR_A_CELL = ["table", "pre", "h1", "h2", "h3", "h4", "h5", "h6"]
_PARTS = ["thead", "tbody", "tfoot", "tr", "td", "th"]
_MAX_SPAN = 1000
"""As in browsers, for columns."""


def straighten(table: Tag, page: BeautifulSoup) -> None:
    """Every value stays under its heading. A table that only lays out a page becomes blocks."""
    rows = table.find_all("tr")
    if not rows or table.find(_TOO_MUCH_FOR_A_CELL):
        own = [each for each in table.find_all(_PARTS) if each.find_parent("table") is table]
        for each in (table, *own):
            each.name = "div"
        return
    grid = _grid(rows)
    width = max(map(len, grid))
    body = page.new_tag("table")
    for cells in filter(None, grid):
        row = page.new_tag("tr")
        # Markdown fills a short row, and cuts one that is longer than the first.
        padding = [None] * (0 if body.contents else width - len(cells))
        row.extend([cell or page.new_tag("td") for cell in (*cells, *padding)])
        body.append(row)
    for row in rows:
        row.name = "div"
    table.name = "div"  # With what is left in it, such as its caption.
    table.insert_after(body)


def _grid(rows: list[Tag]) -> list[list[Tag | None]]:
    grid = []
    covered_until: dict[int, int] = {}
    for number, row in enumerate(rows):
        cells: list[Tag | None] = []
        for cell in row.find_all(["td", "th"]):
            while covered_until.get(len(cells), 0) > number:
                cells.append(None)
            columns, end = _span(cell, "colspan"), number + _span(cell, "rowspan")
            covered_until |= dict.fromkeys(range(len(cells), len(cells) + columns), end)
            cells += [cell, *[None] * (columns - 1)]
        grid.append(cells)
    return grid


def _span(cell: Tag, name: str) -> int:
    value = str(cell.attrs.pop(name, "")).strip()
    return min(max(int(value[:9]), 1), _MAX_SPAN) if value.isdecimal() else 1


_UNSEEN = ["script", "style", "template", "title", "svg", "iframe", "noembed", "noframes"]
_BLOCKS = [
    *("address", "aside", "center", "dd", "details", "dt", "fieldset", "figure", "footer"),
    *("form", "header", "legend", "main", "nav", "option", "summary"),
]
_MARKER = "list marker"
"""No attribute of a page can have a space in its name."""
_PERMALINKS = ("¶", "#", "§", "🔗")
_LANGUAGE = re.compile(r"\blang(?:uage)?-([\w+#-]+)")
_MARKUP = re.compile(r"[\\`*\[\]]|~(?=~)|<(?=\S|$)|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_LINE_START = re.compile(r"^( ?)(>|#+(?= |$)|\+(?= |$)|-+(?= |$)|=+$)", re.MULTILINE)
_NUMBER_AT_LINE_START = re.compile(r"^( ?\d{1,9})([.)])(?= |$)", re.MULTILINE)


def convert(source: Source) -> Converted:
    text = text_of(source.data, source.charset or _declared_charset(source.data))
    if "\0" in text:
        raise Invalid("it holds binary data, not html")
    return Converted(markdown_of(text, source.url or ""))


def markdown_of(html: str, url: str = "") -> str:
    page = BeautifulSoup(html, "lxml", huge_tree=True)
    title = page.head and page.head.title and page.head.title.get_text().strip()
    for each in page.find_all(_UNSEEN):
        each.extract()
    for comment in [each for each in page.descendants if isinstance(each, PreformattedString)]:
        comment.extract()
    if title and page.body and page.body.get_text(strip=True) and not page.h1:
        page.body.insert(0, page.new_tag("h1", string=title))
    for each in page.find_all(_BLOCKS):
        each.name = "div"
    for table in page.find_all("table"):
        straighten(table, page)
    _number_items(page)
    _settle_links(page, url)
    writer = _Writer(heading_style=ATX, table_infer_header=True)
    return writer.convert_soup(page)


def _declared_charset(data: bytes) -> str | None:
    label = EncodingDetector.find_declared_encoding(data, is_html=True)
    # As in browsers: a declaration that could be read as ASCII is not in UTF-16.
    return None if label and label.startswith(("utf-16", "unicode")) else label


def _number_items(page: BeautifulSoup) -> None:
    """The library would count an item's siblings anew for each."""
    for numbered in page.find_all("ol"):
        number = _number_in(numbered, "start", 1)
        for item in numbered.find_all("li", recursive=False):
            number = _number_in(item, "value", number)
            item[_MARKER], number = f"{number}.", number + 1


def _number_in(tag: Tag, name: str, default: int) -> int:
    value = str(tag.get(name, "")).strip()
    return int(value) if value.isdecimal() and len(value) < 9 else default


def _settle_links(page: BeautifulSoup, url: str) -> None:
    if base := page.find("base", href=True):
        url = destination(str(base["href"]), url) or url
    for tag in page.find_all(["a", "img", "video", "source"]):
        if str(tag.get("href")).startswith("#") and tag.get_text(strip=True) in _PERMALINKS:
            tag.extract()
        tag.attrs.pop("title", None)
        for name in {"href", "src", "poster"} & tag.attrs.keys():
            tag[name] = destination(str(tag[name]), url) or ""


class _Writer(MarkdownConverter):
    """Text stays text, with no more backslashes than that takes."""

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
        return code and f"\n\n{fenced(language[1] if language else '', code)}\n"

    def convert_td(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        return " {} |".format(" ".join(text.split()).replace("|", r"\|"))

    convert_th = convert_td

    def convert_formula(self, el: Tag, text: str, **_: Any) -> str:
        """The tag in which `latex` passes mathematics through."""
        return el.get_text().replace("<", r"\lt ")
