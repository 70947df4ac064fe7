"""Mark what anydoc would flatten in DOCX, ODT and RTF files, before it converts them.

Superscripts and subscripts are put between Unicode noncharacters, which pass through the
conversion. In DOCX, paragraphs in a monospace font are given a style that anydoc reads as code.
"""

import io
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lxml import etree  # type: ignore[import-untyped]

from storage.convert.formats import MONOSPACE_FONT
from storage.convert.superscripts import write_script

Element = Any

_MARKS = {"sup": "\ufdd0", "sub": "\ufdd1"}
_END = "\ufdd2"
_TAGS = {mark: tag for tag, mark in _MARKS.items()}
_MARKED = re.compile("([\ufdd0\ufdd1])((?:[^\ufdd0-\ufdd2]|\ufdd2\\1)*+)\ufdd2")
_NO_MARKS = dict.fromkeys(map(ord, (*_TAGS, _END)))
_PARSER = etree.XMLParser(resolve_entities=False, huge_tree=True)

_WORD_TAGS = {"superscript": "sup", "subscript": "sub"}
_WORD_PARTS = ("word/document.xml", "word/footnotes.xml", "word/endnotes.xml")
_NOTICEABLE_SHIFT = re.compile(r"-?(?:[2-9]|[1-9]\d)")
"""A distance from the baseline, in half-points."""
_CODE_STYLE = "MonospaceParagraph"
_MAX_CODE_SHARE = 0.9
"""Beyond this share of a file's paragraphs, a monospace font is that of its prose."""
_ODF_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_ODF_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_ODF_POSITION = re.compile(r"(?P<sup>super|\+?0*[1-9])|(?P<sub>sub|-0*[1-9])")
_RTF_TOKEN = re.compile(
    rb"(?P<text>(?:[^\\{}]++|\\'..|\\u-?\d++ ?|\\[\\{}~_]|\\endash ?)++)"
    rb"|\\(?P<word>[a-zA-Z]++|.)(?P<number>-?\d{1,10})? ?|(?P<brace>[{}])",
    re.DOTALL,
)
_RTF_POSITIONS = {b"super": "sup", b"sub": "sub", b"nosupersub": "", b"plain": ""}
_RTF_NOT_TEXT = (b"*", b"stylesheet", b"listtext", b"pntext", b"pict")


def add_marks(data: bytes, format_name: str) -> bytes | None:
    """Return the file with its marks, or None if it needs none or cannot take them."""
    if format_name == "rtf":
        return _mark_rtf(data) if re.search(rb"\\su(?:per|b)(?![a-z])", data) else None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            marked = dict((_mark_docx if format_name == "docx" else _mark_odt)(archive))
            return _replace_parts(archive, marked) if marked else None
    except (zipfile.BadZipFile, etree.XMLSyntaxError):
        return None  # anydoc reads some damaged files that these libraries refuse.


def replace_marks(markdown: str) -> str:
    """Write the marked text of a converted file as superscripts and subscripts."""
    return _MARKED.sub(
        lambda marked: write_script(_TAGS[marked[1]], marked[2].translate(_NO_MARKS)), markdown
    ).translate(_NO_MARKS)


def _mark(text: str | None, tag: str) -> str | None:
    return text and f"{_MARKS[tag]}{text}{_END}"


def _parse_parts(archive: zipfile.ZipFile, *names: str) -> Iterator[tuple[str, Element]]:
    for name in set(names) & set(archive.namelist()):
        yield name, etree.fromstring(archive.read(name), _PARSER)


def _replace_parts(archive: zipfile.ZipFile, parts: Mapping[str, Element]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            if name in parts:
                copy.writestr(name, etree.tostring(parts[name], encoding="utf-8"))
            else:  # The content of an image is never converted.
                is_image = "/media/" in name or name.startswith("Pictures/")
                copy.writestr(name, b"" if is_image else archive.read(name))
    return buffer.getvalue()


def _inherit(styles: Mapping[str, tuple[str, str]]) -> Callable[[str], str]:
    """Return a lookup of a style's property, given each style's own value and its parent."""

    def find_value(name: str) -> str:
        for _ in range(len(styles)):
            value, name = styles.get(name, ("", ""))
            if value or not name:
                return value
        return ""

    return find_value


def _namespace(element: Element) -> str:
    """Return an element's namespace, in which strict and transitional DOCX files differ."""
    return str(element.tag[: element.tag.find("}") + 1])


def _word_value(parent: Element, path: str, attribute: str = "val") -> str:
    namespace = _namespace(parent)
    found = parent.find("/".join(namespace + step for step in path.split("/")))
    return "" if found is None else str(found.get(namespace + attribute, ""))


def _word_styles(styles: Element, path: str, attribute: str = "val") -> Callable[[str], str]:
    return _inherit(
        {
            style.get(f"{_namespace(style)}styleId"): (
                _word_value(style, path, attribute),
                _word_value(style, "basedOn"),
            )
            for style in (() if styles is None else styles.iter("{*}style"))
        }
    )


def _mark_docx(archive: zipfile.ZipFile) -> Iterator[tuple[str, Element]]:
    styles = dict(_parse_parts(archive, "word/styles.xml")).get("word/styles.xml")
    find_position = _word_styles(styles, "rPr/vertAlign")
    for name, root in _parse_parts(archive, *_WORD_PARTS):
        if is_marked := styles is not None and _mark_code(root, styles):
            yield "word/styles.xml", styles
        for run in root.iter(f"{_namespace(root)}r"):
            position = _word_value(run, "rPr/vertAlign")
            position = position or find_position(_word_value(run, "rPr/rStyle"))
            if tag := _WORD_TAGS.get(position) or _find_shift(run):
                for text in run.findall("{*}t"):
                    text.text, is_marked = _mark(text.text, tag), True
        if is_marked:
            yield name, root


def _find_shift(run: Element) -> str | None:
    """Return `sup` or `sub` for small text that is off the baseline, as LibreOffice writes them."""
    shift, size = _word_value(run, "rPr/position"), _word_value(run, "rPr/sz")
    if not _NOTICEABLE_SHIFT.fullmatch(shift) or not size.isdecimal():
        return None
    before = next(run.itersiblings(run.tag, preceding=True), None)
    size_before = size if before is None else _word_value(before, "rPr/sz")
    if size_before.isdecimal() and int(size_before) <= int(size):
        return None
    return "sub" if shift.startswith("-") else "sup"


def _mark_code(document: Element, styles: Element) -> bool:
    """Give the paragraphs in a monospace font a style for code. Return whether there are any."""
    find_font, find_level = (
        _word_styles(styles, "rPr/rFonts", "ascii"),
        _word_styles(styles, "pPr/outlineLvl"),
    )
    paragraphs, code, is_code = document.findall("{*}body/{*}p"), [], False
    for paragraph in paragraphs:
        style = _word_value(paragraph, "pPr/pStyle")
        fonts = [
            _word_value(run, "rPr/rFonts", "ascii")
            or find_font(_word_value(run, "rPr/rStyle"))
            or find_font(style)
            for run in paragraph.iterfind(".//{*}r[{*}t]")
            if run.findtext("{*}t").strip()
        ]
        if fonts or paragraph.find(".//{*}drawing") is not None:  # A blank line changes nothing.
            is_plain = not find_level(style) and paragraph.find("{*}pPr/{*}numPr") is None
            is_code = is_plain and bool(fonts) and all(map(MONOSPACE_FONT.search, fonts))
        if is_code:
            code.append(paragraph)
    if not 0 < len(code) <= _MAX_CODE_SHARE * len(paragraphs):
        return False
    word = _namespace(document)
    attributes = {f"{word}type": "paragraph", f"{word}styleId": _CODE_STYLE}
    definition = etree.SubElement(styles, f"{word}style", attributes)
    etree.SubElement(definition, f"{word}name", {f"{word}val": "Source Code"})
    for paragraph in code:
        before = paragraph.getprevious()
        # anydoc drops an empty paragraph, but not a line break in the one before it.
        if not "".join(paragraph.itertext()).strip() and before.tag == paragraph.tag:
            etree.SubElement(etree.SubElement(before, f"{word}r"), f"{word}br")
        etree.strip_elements(paragraph, f"{word}pPr")
        paragraph.insert(0, properties := etree.Element(f"{word}pPr"))
        etree.SubElement(properties, f"{word}pStyle", {f"{word}val": _CODE_STYLE})
    return True


def _mark_odt(archive: zipfile.ZipFile) -> Iterator[tuple[str, Element]]:
    parts = dict(_parse_parts(archive, "styles.xml", "content.xml"))
    styles = {}
    for name in sorted(parts, reverse=True):  # The content's own styles come last, and win.
        for style in parts[name].iter(f"{_ODF_STYLE}style"):
            properties = style.find(f"{_ODF_STYLE}text-properties")
            styles[style.get(f"{_ODF_STYLE}name")] = (
                "" if properties is None else properties.get(f"{_ODF_STYLE}text-position", ""),
                style.get(f"{_ODF_STYLE}parent-style-name", ""),
            )
    find_position, is_marked = _inherit(styles), False
    for span in parts["content.xml"].iter(f"{_ODF_TEXT}span") if "content.xml" in parts else ():
        position = _ODF_POSITION.match(find_position(span.get(f"{_ODF_TEXT}style-name", "")))
        if position and span.find(f".//{_ODF_TEXT}note") is None:
            tag, is_marked = str(position.lastgroup), True
            for element in span.iter():
                element.text = _mark(element.text, tag)
                if element is not span:
                    element.tail = _mark(element.tail, tag)
    if is_marked:
        yield "content.xml", parts["content.xml"]


def _mark_rtf(rtf: bytes) -> bytes:
    marked, offset = bytearray(), 0
    positions: list[str | None] = [""]  # One for each open group, with None where it holds no text.
    while token := _RTF_TOKEN.match(rtf, offset):
        start, offset, word = offset, token.end(), token["word"]
        if token["brace"] == b"{":
            positions.append(positions[-1])
        elif token["brace"]:
            positions = positions if len(positions) > 1 else ["", ""]
            positions.pop()
        elif word == b"bin":
            offset += max(int(token["number"] or 0), 0)
        elif word == b"footnote":
            positions[-1] = ""
        elif word in _RTF_NOT_TEXT:
            positions[-1] = None
        elif word in _RTF_POSITIONS and positions[-1] is not None:
            positions[-1] = "" if token["number"] == b"0" else _RTF_POSITIONS[word]
        if (tag := positions[-1]) and token["text"] and token["text"].strip():
            marked += _write_rtf(_MARKS[tag]) + token["text"] + _write_rtf(_END)
        else:
            marked += rtf[start:offset]
    return bytes(marked + rtf[offset:])


def _write_rtf(character: str) -> bytes:
    return rb"{\uc0\u%d }" % (ord(character) - 2**16)
