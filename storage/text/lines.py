"""Lines of a body. A line ends with LF, so CRLF counts once, and lines count from 1."""

_STRIDE = 16 * 1024


def count(body: bytes) -> int:
    """A final line needs no line end, and a final line end starts no further line."""
    return body.count(b"\n") + (not body.endswith(b"\n") and bool(body))


def start_of(body: bytes, line: int) -> int:
    """The offset at which a line starts, or the body's length if it has fewer lines."""
    offset, remaining = 0, line - 1
    while (
        offset < len(body) and (passed := body.count(b"\n", offset, offset + _STRIDE)) < remaining
    ):
        offset += _STRIDE
        remaining -= passed
    if offset >= len(body):
        return len(body)
    for _ in range(remaining):
        offset = body.index(b"\n", offset) + 1
    return offset
