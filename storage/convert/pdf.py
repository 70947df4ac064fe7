"""Convert PDF to Markdown. Headings, lists and tables are inferred from the fonts and layout."""

from collections.abc import Iterator, Sequence

import pdf_inspector

from storage.convert.formats import Converted, SourceFile, resolve_link
from storage.errors import Invalid

_MAX_LISTED_PAGES = 20
_LINK = "link:"
_GARBLED = "suspected_garbled_text"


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
    links = "".join(f"\n- <{url}>" for url in _extract_links(source.data) if url not in markdown)
    return Converted(
        f"{markdown}\n\nLinks:\n{links}" if links else markdown, (*_list_warnings(reasons),)
    )


def _extract_links(data: bytes) -> dict[str, None]:
    """Return the file's URLs, in order. PDF attaches links to areas of a page, not to words."""
    kinds = (item.item_type for item in pdf_inspector.extract_text_with_positions_bytes(data))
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
