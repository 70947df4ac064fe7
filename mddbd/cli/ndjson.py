"""A streaming reader of NDJSON exports, from MDDB or from mddbd."""

import codecs
import io
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import webencodings

from config.settings import Settings
from mcp_endpoint import BadInput, Limits, parse_json
from mddbd.limits import request_limits
from mddbd.operations.arguments import from_camel_case
from mddbd.operations.transfer.imports import (
    ExportedDocument,
)
from mddbd.operations.transfer.upload import decode_base64
from storage.errors import Failure, Invalid, TooLarge
from storage.files import reject_wide_encoding

EXTENSIONS = (".ndjson", ".jsonl", ".json")

_DERIVED_FIELDS = ("id", "collection", "title", "revision", "size")
"""Fields that are ignored, since they derive from the others or from where a document is stored."""
_TOO_LONG = (
    "it is too long for a document (MDDB_MAX_DOCUMENT_BYTES) or an attachment "
    "(MDDB_MAX_ATTACHMENT_BYTES)"
)
_LONGEST_ESCAPE = len("\\u0000")

# A byte that cannot be decoded becomes a lone surrogate, and so invalidates only its own line.
codecs.register_error("mddbd.mark", lambda error: ("\udc80", getattr(error, "end", 0)))


class ExportedAttachment(NamedTuple):
    key: str
    content: bytes


ExportLine = ExportedDocument | ExportedAttachment


def read_export(
    file: io.BufferedReader, settings: Settings
) -> Iterator[tuple[int, ExportLine | Failure]]:
    """Yield the number of each nonblank line, with its content or its error. This blocks."""
    start, encoding = webencodings.decode(file.peek(4)[:4], "utf-8")
    reject_wide_encoding(start)
    text = io.TextIOWrapper(file, encoding.name, errors="mddbd.mark")
    max_length = _LONGEST_ESCAPE * (
        settings.max_document_bytes + 2 * settings.max_front_matter_bytes
    )
    limits = request_limits(settings)
    try:
        for number in count(1):
            if not (line := text.readline(max_length)):
                return
            limit = max_length
            if len(line) == limit and not line.endswith("\n") and '"attachment"' in line:
                limit += 2 * settings.max_attachment_bytes  # Base64 takes less than that.
                line += text.readline(limit - max_length)
            if len(line) == limit and not line.endswith("\n"):
                while line and not line.endswith("\n"):
                    line = text.readline(max_length)
                yield number, TooLarge(_TOO_LONG)
            elif line.strip("\ufeff \t\n"):
                try:
                    yield number, _parse_line(line, encoding.name, limits)
                except Failure as failure:
                    yield number, failure
    finally:
        text.detach()


def _parse_line(line: str, encoding: str, limits: Limits) -> ExportLine:
    try:
        fields = parse_json(line.rstrip("\n").encode(), limits)
    except UnicodeEncodeError:
        raise Invalid(f"its encoding is not {encoding.upper()}: save the file as UTF-8") from None
    except BadInput as error:
        reason = error.message.replace(": line 1 column", " at column")
        raise Invalid(f"{reason}; an export has one whole document on each line") from None
    if not isinstance(fields, dict):
        raise Invalid("it is not a JSON object; an export has one whole document on each line")
    if "error" in fields and "key" not in fields:
        raise Invalid(f"the export failed here, and lacks the rest: {str(fields['error'])[:200]}")
    match fields:
        case {"key": str(key), "attachment": str(content)}:
            return ExportedAttachment(key, decode_base64(content))
    stored = {name: value for name, value in fields.items() if name not in _DERIVED_FIELDS}
    return from_camel_case(ExportedDocument, stored)
