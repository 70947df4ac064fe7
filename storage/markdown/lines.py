"""Line numbers. Lines count from 1 and end with LF, so CRLF counts once."""

_LINE_SCAN_BYTES = 16 * 1024
"""The number of bytes in which line ends are counted at a time when seeking a line."""


def count_lines(body: bytes) -> int:
    """Count the lines. The last line needs no line end, and a final line end starts no new line."""
    return body.count(b"\n") + (not body.endswith(b"\n") and bool(body))


def line_offset(body: bytes, line: int) -> int:
    """Return the offset at which a line starts, or the body's length if it has fewer lines."""
    offset, remaining = 0, line - 1
    while (
        offset < len(body)
        and (passed := body.count(b"\n", offset, offset + _LINE_SCAN_BYTES)) < remaining
    ):
        offset += _LINE_SCAN_BYTES
        remaining -= passed
    if offset >= len(body):
        return len(body)
    for _ in range(remaining):
        offset = body.index(b"\n", offset) + 1
    return offset


def line_end_at(body: bytes, offset: int) -> bytes:
    """Return the line end of the line at `offset`, or of the last line that has one."""
    at = body.find(b"\n", offset)
    at = body.rfind(b"\n") if at < 0 else at
    return b"\r\n" if at > 0 and body[at - 1 : at] == b"\r" else b"\n"


def with_lf_ends(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")
