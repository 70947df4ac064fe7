"""PDF, whose headings, lists and tables are inferred from its fonts and layout."""

from collections.abc import Iterator, Sequence

import pdf_inspector

from storage.convert.formats import Converted, Source, destination
from storage.errors import Invalid

_LISTED_PAGES = 20
_LINK = "link:"
_GARBLED = "suspected_garbled_text"


def convert(source: Source) -> Converted:
    try:
        result = pdf_inspector.process_pdf_bytes(source.data)
    except ValueError as error:
        # It has one type for every error, and may take what it cannot decrypt for damage.
        if "encrypted" in str(error) or b"/Encrypt" in source.data:
            raise Invalid("it is encrypted: save a copy without its password") from None
        raise
    reasons = {each.page: each.reasons for each in result.ocr_reasons_by_page}
    if not (markdown := (result.markdown or "").strip()):
        if all(each == ["no_text"] for each in reasons.values()):
            raise Invalid("it has no text")
        raise Invalid("it is scanned, or its text is not readable: run it through OCR first")
    links = "".join(f"\n- <{each}>" for each in _links(source.data) if each not in markdown)
    return Converted(f"{markdown}\n\nLinks:\n{links}" if links else markdown, (*_doubts(reasons),))


def _links(data: bytes) -> dict[str, None]:
    """They belong to areas of a page, and not to its words."""
    kinds = (each.item_type for each in pdf_inspector.extract_text_with_positions_bytes(data))
    urls = (destination(each.removeprefix(_LINK)) for each in kinds if each.startswith(_LINK))
    return dict.fromkeys(each for each in urls if each and ":" in each)


def _doubts(reasons: dict[int, list[str]]) -> Iterator[str]:
    if garbled := [page for page, why in reasons.items() if _GARBLED in why]:
        yield f"the text of {_pages(garbled)} may be garbled"
    if unread := [page for page, why in reasons.items() if set(why) - {_GARBLED, "no_text"}]:
        yield f"what is scanned or drawn on {_pages(unread)} is left out: it needs OCR"


def _pages(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_LISTED_PAGES]))
    more = f" and {len(numbers) - _LISTED_PAGES:,} more" if len(numbers) > _LISTED_PAGES else ""
    return f"page{'s' * (len(numbers) > 1)} {listed}{more}"
