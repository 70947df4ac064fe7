"""The format and dimensions of a PNG, JPEG, GIF or WebP image, read from its header."""

import struct
from typing import NamedTuple

_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_JPEG_SEGMENTS = 1000
_WEBP_DIMENSION_MASK = (1 << 14) - 1


class ImageHeader(NamedTuple):
    media_type: str
    width: int
    height: int


def read_header(content: bytes) -> ImageHeader | None:
    """Return the header of an image in one of the four formats, or None for anything else."""
    try:
        if content.startswith(b"\x89PNG\r\n\x1a\n") and content[12:16] == b"IHDR":
            return ImageHeader("image/png", *struct.unpack_from(">II", content, 16))
        if content.startswith((b"GIF87a", b"GIF89a")):
            return ImageHeader("image/gif", *struct.unpack_from("<HH", content, 6))
        if content.startswith(b"\xff\xd8"):
            return _read_jpeg(content)
        if content.startswith(b"RIFF") and content[8:12] == b"WEBP":
            return _read_webp(content)
    except struct.error:
        pass  # The file is cut short.
    return None


def _read_jpeg(content: bytes) -> ImageHeader | None:
    offset = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        prefix, marker, length = struct.unpack_from(">BBH", content, offset)
        if prefix != 0xFF:
            break
        if marker in _JPEG_FRAME_MARKERS:
            height, width = struct.unpack_from(">HH", content, offset + 5)
            return ImageHeader("image/jpeg", width, height)
        offset += 1 if marker == 0xFF else 2 + length  # Padding may precede a marker.
    return None


def _read_webp(content: bytes) -> ImageHeader | None:
    match content[12:16]:
        case b"VP8 ":
            sides = struct.unpack_from("<HH", content, 26)
            width, height = (side & _WEBP_DIMENSION_MASK for side in sides)
        case b"VP8L":
            [bits] = struct.unpack_from("<I", content, 21)
            width, height = ((bits >> shift & _WEBP_DIMENSION_MASK) + 1 for shift in (0, 14))
        case b"VP8X":
            sides = struct.unpack_from("3s3s", content, 24)
            width, height = (int.from_bytes(side, "little") + 1 for side in sides)
        case _:
            return None
    return ImageHeader("image/webp", width, height)
