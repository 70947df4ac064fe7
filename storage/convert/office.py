"""Convert DOCX, ODT and RTF to Markdown, and detect a file's format by its content."""

import re

import anydoc

from storage.convert import office_marks
from storage.convert.formats import PARSED, Converted, SourceFile
from storage.errors import Invalid, TooLarge

_CHECKBOX = re.compile(r"^([ >]*+)(?:(\d++\.|-) |• )?(?:• )?([☐☑☒])[ \t]*+(?=\S)", re.MULTILINE)


def convert(source: SourceFile) -> Converted:
    # anydoc would silently convert a truncated RTF file.
    if source.data.startswith(rb"{\rtf") and not _is_closed(source.data):
        raise Invalid("it is cut short: its last brace is missing")
    try:
        # The first pass also checks the archive's sizes, before anything else unpacks it.
        markdown = _to_markdown(source.data, source.format)
        if marked := office_marks.add_marks(source.data, source.format):
            markdown = office_marks.replace_marks(_to_markdown(marked, source.format))
        return Converted(_CHECKBOX.sub(_write_task, markdown))
    except anydoc.EncryptedError:
        raise Invalid("it is encrypted: save a copy without its password") from None
    except anydoc.ResourceLimitError as error:
        raise TooLarge(f"it unpacks to too much, as a zip bomb does ({error.limit})") from None
    except anydoc.MalformedError as error:
        if str(error).endswith("out of memory"):
            raise MemoryError from None
        raise


def _to_markdown(data: bytes, format_name: str) -> str:
    # The other value of `ocr` would send the file to an external service.
    return anydoc.to_markdown_bytes(data, anydoc.format_from_extension(format_name), ocr="reject")


def _write_task(line: re.Match[str]) -> str:
    """Write a line that starts with a ballot box as a task, unless it offers several choices."""
    rest = line.string[line.end() : line.string.find("\n", line.end())]
    if any(box in rest for box in "☐☑☒"):
        return line[0]
    return f"{line[1]}{line[2] or '-'} [{' ' if line[3] == '☐' else 'x'}] "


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
