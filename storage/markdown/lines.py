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
