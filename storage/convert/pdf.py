"""Convert PDF to Markdown. Headings, lists and tables are inferred from the fonts and layout."""

import re
from collections.abc import Iterator, Sequence

import pdf_inspector

from storage.convert.formats import Converted, SourceFile, resolve_link
from storage.convert.superscripts import write_script
from storage.errors import Invalid

_MAX_LISTED_PAGES = 20
_LINK = "link:"
_GARBLED = "suspected_garbled_text"
_SCRIPT = re.compile(r"<(su[pb])>([^<>]++)</\1>")
_CHROMIUM = "Skia/PDF"
_SPLIT_NUMBER = re.compile(r"(?<!\d)(\d++)\n(?=(\d++(?:\.\d++)?)\n)")
_NUMBER = re.compile(r"\d++(?:\.\d++)?")
_MAX_LISTED_NUMBERS = 10


def convert(source: SourceFile) -> Converted:
    try:
        result = pdf_inspector.process_pdf_bytes(source.data)
    except ValueError as error:
        # pdf_inspector has one error type, and may report an encrypted file as corrupt.
        if "encrypted" in str(error) or b"/Encrypt" in source.data:
            raise Invalid("it is encrypted: save a copy without its password") from None
        raise
    reasons = {entry.page: entry.reasons for entry in result.ocr_reasons_by_page}
    if not (markdown := (result.markdown or "").strip()):
        if all(causes == ["no_text"] for causes in reasons.values()):
            raise Invalid("it has no text")
        raise Invalid("it is scanned, or its text is not readable: run it through OCR first")
    items = pdf_inspector.extract_text_with_positions_bytes(source.data)
    markdown = _write_scripts(markdown, items)
    warnings = list(_list_warnings(reasons))
    if (result.producer or "").startswith(_CHROMIUM):
        warnings += _warn_of_joined_numbers(source.data, markdown)
    links = "".join(f"\n- <{url}>" for url in _extract_links(items) if url not in markdown)
    return Converted(f"{markdown}\n\nLinks:\n{links}" if links else markdown, tuple(warnings))


def _write_scripts(markdown: str, items: Sequence[pdf_inspector.TextItem]) -> str:
    """Write superscripts and subscripts as the other formats do. A tag that is only text stays."""
    scripts = {item.text.strip() for item in items if item.baseline_shift}
    return _SCRIPT.sub(
        lambda tag: write_script(tag[1], tag[2]) if tag[2] in scripts else tag[0], markdown
    )


def _warn_of_joined_numbers(data: bytes, markdown: str) -> Iterator[str]:
    """Name the numbers that Chromium printed in two runs of text, as it does a power.

    Its superscripts are so large that pdf_inspector merges them with the text before. Only the
    plain text still has a line for each run, and it does not tell a raised run from any other.
    """
    numbers = set(_NUMBER.findall(markdown))
    runs = _SPLIT_NUMBER.findall(pdf_inspector.extract_text_bytes(data))
    if joined := [pair for pair in dict.fromkeys(runs) if "".join(pair) in numbers]:
        listed = ", ".join(
            f"{base}{script} may be {base}{write_script('sup', script, is_code=True)}"
            for base, script in joined[:_MAX_LISTED_NUMBERS]
        )
        more = ", and there are more" * (len(joined) > _MAX_LISTED_NUMBERS)
        yield f"a browser's superscripts and subscripts join the text before them: {listed}{more}"


def _extract_links(items: Sequence[pdf_inspector.TextItem]) -> dict[str, None]:
    """Return the file's URLs, in order. PDF attaches links to areas of a page, not to words."""
    kinds = (item.item_type for item in items)
    urls = (resolve_link(kind.removeprefix(_LINK)) for kind in kinds if kind.startswith(_LINK))
    return dict.fromkeys(url for url in urls if url and ":" in url)


def _list_warnings(reasons: dict[int, list[str]]) -> Iterator[str]:
    if garbled := [page for page, causes in reasons.items() if _GARBLED in causes]:
        yield f"the text of {_format_pages(garbled)} may be garbled"
    if unread := [page for page, causes in reasons.items() if set(causes) - {_GARBLED, "no_text"}]:
        yield f"what is scanned or drawn on {_format_pages(unread)} is left out: it needs OCR"


def _format_pages(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_MAX_LISTED_PAGES]))
    more = (
        f" and {len(numbers) - _MAX_LISTED_PAGES:,} more"
        if len(numbers) > _MAX_LISTED_PAGES
        else ""
    )
    return f"page{'s' * (len(numbers) > 1)} {listed}{more}"
