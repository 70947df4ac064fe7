"""Reading an export, MDDB's or mddbd's own, a line at a time."""

import codecs
import io
from collections.abc import Iterator
from itertools import count

import webencodings

from config.settings import Settings
from mcp_endpoint import BadInput, Limits, parse_json
from mddbd.limits import limits_of
from mddbd.operations.arguments import from_camel_case
from mddbd.operations.transfer.importing import Exported
from storage.conversion.text import check_start
from storage.errors import Failure, Invalid, TooLarge

EXTENSIONS = (".ndjson", ".jsonl", ".json")

_DERIVED = ("id", "collection", "title", "revision", "size")
"""The fields of a line that follow from the rest, or from where it is stored."""
_LONGEST_ESCAPE = len("\\u0000")

# A byte that cannot be decoded becomes a lone surrogate, and so spoils only its own line.
codecs.register_error("mddbd.mark", lambda error: ("\udc80", getattr(error, "end", 0)))


def read(file: io.BufferedReader, settings: Settings) -> Iterator[tuple[int, Exported | Failure]]:
    """Blocks. Each line that is not blank, with its number."""
    start, encoding = webencodings.decode(file.peek(4)[:4], "utf-8")
    check_start(start)
    text = io.TextIOWrapper(file, encoding.name, errors="mddbd.mark")
    most = _LONGEST_ESCAPE * (settings.max_document_bytes + 2 * settings.max_front_matter_bytes)
    limits = limits_of(settings)
    try:
        for number in count(1):
            if not (line := text.readline(most)):
                return
            if len(line) == most and not line.endswith("\n"):
                while line and not line.endswith("\n"):
                    line = text.readline(most)
                yield number, TooLarge("it is too long for a document (MDDB_MAX_DOCUMENT_BYTES)")
            elif line.strip("\ufeff \t\n"):
                try:
                    yield number, _document(line, encoding.name, limits)
                except Failure as failure:
                    yield number, failure
    finally:
        text.detach()


def _document(line: str, encoding: str, limits: Limits) -> Exported:
    try:
        fields = parse_json(line.rstrip("\n").encode(), limits)
    except UnicodeEncodeError:
        raise Invalid(f"its encoding is not {encoding.upper()}: save the file as UTF-8") from None
    except BadInput as bad:
        reason = bad.message.replace(": line 1 column", " at column")
        raise Invalid(f"{reason}; an export has one whole document on each line") from None
    if not isinstance(fields, dict):
        raise Invalid("it is not a JSON object; an export has one whole document on each line")
    if "error" in fields and "key" not in fields:
        raise Invalid(f"the export failed here, and lacks the rest: {str(fields['error'])[:200]}")
    stored = {name: value for name, value in fields.items() if name not in _DERIVED}
    return from_camel_case(Exported, stored)
