"""Convert DOCX, ODT and RTF to Markdown, and detect a file's format by its content."""

import anydoc

from storage.convert.formats import PARSED, Converted, SourceFile
from storage.errors import Invalid, TooLarge


def convert(source: SourceFile) -> Converted:
    # anydoc would silently convert a truncated RTF file.
    if source.data.startswith(rb"{\rtf") and not _is_closed(source.data):
        raise Invalid("it is cut short: its last brace is missing")
    try:
        # The other value of `ocr` would send the file to an external service.
        format_name = anydoc.format_from_extension(source.format)
        return Converted(anydoc.to_markdown_bytes(source.data, format_name, ocr="reject"))
    except anydoc.EncryptedError:
        raise Invalid("it is encrypted: save a copy without its password") from None
    except anydoc.ResourceLimitError as error:
        raise TooLarge(f"it unpacks to too much, as a zip bomb does ({error.limit})") from None
    except anydoc.MalformedError as error:
        if str(error).endswith("out of memory"):
            raise MemoryError from None
        raise


def _is_closed(rtf: bytes) -> bool:
    return rtf.rstrip(b"\0\r\n\t ").endswith(b"}")


def check_format(source: SourceFile) -> None:
    """Raise `Invalid` if the file's content is of another format than its name says."""
    detected = anydoc.format_from_bytes(source.data)
    if detected == "pdf" and not source.data.startswith(b"%PDF"):
        return  # A text may quote a PDF's header.
    if detected and detected != source.format:
        suggestion = f"name it .{detected}" if detected in PARSED else "save it as DOCX or PDF"
        raise Invalid(f"it holds {detected}, not {source.format}: {suggestion}")
