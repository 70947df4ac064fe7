"""Convert HTML to Markdown. No resource that a page refers to is loaded."""

import re
import textwrap
from collections.abc import Set
from urllib.parse import unquote

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from bs4.element import NavigableString, PreformattedString
from markdownify import ATX, MarkdownConverter

from storage.convert.formats import Converted, SourceFile, resolve_link
from storage.convert.html_code import simplify_code
from storage.convert.html_math import mark_formulas
from storage.convert.html_tables import simplify_tables
from storage.convert.superscripts import write_script
from storage.errors import Invalid
from storage.files import decode_text, wrap_in_code_fence

_INVISIBLE_TAGS = ["script", "style", "template", "title", "svg", "iframe", "noembed", "noframes"]
_BLOCK_TAGS = [
    *("address", "aside", "center", "dd", "details", "dt", "fieldset", "figure", "footer"),
    *("form", "header", "legend", "main", "nav", "option", "summary"),
]
_MARKER = "list marker"
"""The attribute that holds a list item's number. The space keeps a page from setting it."""
_PERMALINKS = ("¶", "#", "§", "🔗", "\N{ZERO WIDTH SPACE}")
_STYLED_AS = re.compile(
    r"vertical-align:\s*+(?:(?P<sup>super)|(?P<sub>sub))"
    r"|(?P<del>text-decoration[\w-]*+:[^;]*line-through)|(?P<div>display:\s*+block)"
)
"""Matches a style that does the work of the element after which its group is named."""
_SCRIPT_CLASSES = {"sup": "sup", "superscript": "sup", "subscript": "sub"}
_CHECKED_CLASSES = {"checkbox-on": "x", "checkbox-off": " "}
"""The classes with which Notion draws a checkbox."""
_CLASS_RULE = re.compile(r"\.([\w-]++)\s*+\{([^{}]*+)\}")
_FOOTNOTE = re.compile(r"(?i)\b(?:fn|ftnt?)(?![a-z])|(?:foot|end|cite_)note")
"""Matches the ID, class or role of a footnote."""
_BACKLINK = re.compile(r"(?i)back|reversefootnote|^label$")
_TASK = re.compile(r"(\[[ x]\])\s+")
_MARKUP = re.compile(r"[\\`*\[\]]|~(?=~)|[%{](?=%)|<(?=\S|$)|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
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
    mark_formulas(page)
    _apply_styles(page)
    for tag in page.find_all(_INVISIBLE_TAGS):
        tag.extract()
    for comment in [node for node in page.descendants if isinstance(node, PreformattedString)]:
        comment.extract()
    if title and page.body and page.body.get_text(strip=True) and not page.h1:
        page.body.insert(0, page.new_tag("h1", string=title))
    simplify_code(page)
    _mark_footnotes(page)
    for tag in page.find_all(_BLOCK_TAGS):
        tag.name = "div"
    simplify_tables(page)
    _number_items(page)
    _resolve_links(page, url)
    writer = _MarkdownWriter(heading_style=ATX, table_infer_header=True)
    return writer.convert_soup(page)


def _declared_charset(data: bytes) -> str | None:
    label = EncodingDetector.find_declared_encoding(data, is_html=True)
    # As in browsers: a declaration that could be read as ASCII is not in UTF-16.
    return None if label and label.startswith(("utf-16", "unicode")) else label


def _apply_styles(page: BeautifulSoup) -> None:
    """Turn the spans whose style changes what they say, such as raised digits, into elements."""
    sheet = "".join(style.get_text() for style in page.find_all("style"))
    # A rule's selector may have conditions, under which alone it strikes text or breaks a line.
    rules = {name: rule for name, rule in _CLASS_RULE.findall(sheet) if "vertical-align" in rule}
    for span in page.find_all(["span", "small", "font"]):
        classes = span.get_attribute_list("class")
        if style := _STYLED_AS.search(str([span.get("style"), *map(rules.get, classes)])):
            span.name = str(style.lastgroup)
        else:
            span.name = next(filter(None, map(_SCRIPT_CLASSES.get, classes)), span.name)
    for strike in page.find_all("strike"):
        strike.name = "del"


def _mark_footnotes(page: BeautifulSoup) -> None:
    """Replace the footnotes that the page links to, and those links, with tags of their own."""
    notes = {
        str(tag["id"]): tag
        for tag in page.find_all(["li", "aside", "div", "p"], id=True)
        if _FOOTNOTE.search(f"{tag['id']} {tag.get('class')} {tag.get('role')}")
    }
    labels: dict[str, str] = {}
    taken = set()
    for link in page.find_all("a", href=re.compile("^#")) if notes else ():
        target = unquote(str(link["href"])[1:])
        mark = link.get_text().strip().strip("[]()")
        is_raised = link.sup or link.find_parent("sup") or link.get("role") == "doc-noteref"
        if target not in notes or not (is_raised or mark.isdecimal()):
            continue
        if target not in labels:
            label = re.sub(r"\W+", "-", mark).strip("-").lower() or "note"
            labels[target] = f"{label}-{len(labels)}" if label in taken else label
            taken.add(labels[target])
        link.name, link.string = "noteref", labels[target]
    for target, label in labels.items():
        note = notes[target]
        for backlink in note.find_all(class_=_BACKLINK) + note.find_all(
            "a", string=re.compile("↩")
        ):
            backlink.extract()
        note.name, note.attrs = "footnote", {"label": label}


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

    def process_text(self, el: NavigableString, parent_tags: Set[str]) -> str:
        text: str = super().process_text(el, parent_tags)  # type: ignore[misc]
        is_one_line = "_inline" in parent_tags and "pre" not in parent_tags
        return text.replace("\n", " ") if is_one_line else text

    def convert_br(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        if _is_in_cell(parent_tags):
            return f"\n{text}"
        return f" {text}" if "_inline" in parent_tags else f"  \n{text}"

    def convert_div(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        if "_inline" in parent_tags and not _is_in_cell(parent_tags):
            return f" {text.strip()} "
        return text.strip() and f"\n\n{text.strip()}\n\n"

    convert_p = convert_div

    def convert_sup(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        if el.find("noteref") or el.name in parent_tags:
            return text
        return write_script(el.name, text, is_code="_noformat" in parent_tags)

    convert_sub = convert_sup

    def convert_rt(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        before = el.find_previous_sibling()
        return text if before and before.name == "rp" else f"({text})"

    def convert_input(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        # Themes open their menus with hidden checkboxes.
        is_hidden = el.has_attr("hidden") or "toggle" in str(el.get("class"))
        if str(el.get("type")).lower() != "checkbox" or is_hidden:
            return text
        following = el.next_sibling
        space = "" if isinstance(following, str) and following[:1].isspace() else " "
        return f"[{'x' if el.has_attr('checked') else ' '}]{space}"

    def convert_noteref(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        return f"[^{el.get_text()}]"

    def convert_footnote(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        return f"\n\n[^{el.get('label')}]: {textwrap.indent(text.strip(), '    ').lstrip()}\n\n"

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
        text = text.strip()
        if task := _TASK.match(text):
            text = f"{task[1]} {text[task.end() :]}"
        elif state := _find_task_state(el):
            text = f"[{state}] {text}"
        item = textwrap.indent(text, " " * len(marker)).lstrip(" ")
        return item and f"{marker}{item}\n"

    def convert_pre(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        code = el.get_text().lstrip("\r\n").rstrip()
        if "_inline" in parent_tags:
            return "\n{}\n".format("\n".join(map(_write_code_span, code.splitlines())))
        return code and f"\n\n{wrap_in_code_fence(str(el['lang']), code)}\n"

    def convert_td(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        lines = filter(None, map(str.strip, text.splitlines()))
        return " {} |".format("<br>".join(lines).replace("|", r"\|"))

    convert_th = convert_td

    def convert_formula(self, el: Tag, text: str, parent_tags: Set[str]) -> str:
        """Convert the `<formula>` tag, which holds TeX between dollar signs."""
        return el.get_text().replace("<", r"\lt ")


def _find_task_state(item: Tag) -> str | None:
    """Return the character in the checkbox of a task that is marked without an `<input>`."""
    if (state := item.get("aria-checked") or item.get("data-checked")) in ("true", "false"):
        return "x" if state == "true" else " "
    if item.has_attr("data-inline-task-id"):  # Confluence
        return "x" if "checked" in item.get_attribute_list("class") else " "
    box = item.find(recursive=False)
    classes = box.get_attribute_list("class") if box else []
    return next(filter(None, map(_CHECKED_CLASSES.get, classes)), None)


def _is_in_cell(parent_tags: Set[str]) -> bool:
    return "td" in parent_tags or "th" in parent_tags


def _write_code_span(line: str) -> str:
    if not (line := line.rstrip()) or "`" not in line:
        return line and f"`{line}`"
    fence = "`" * (max(map(len, re.findall("`+", line))) + 1)
    return f"{fence} {line} {fence}"
