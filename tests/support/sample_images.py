"""Small images, built from their formats' specifications."""

import struct
import zlib


def png(width=3, height=2, padding=0):
    """Return a black PNG, followed by that many bytes of a pattern that repeats at odd offsets."""

    def chunk(kind, data):
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((width + 1) * height)))
    pattern = bytes(range(251)) * (padding // 251 + 1)
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"") + pattern[:padding]


def jpeg_header(width=3, height=2):
    """Return the start of a progressive JPEG whose metadata holds a thumbnail's frame header."""
    thumbnail = b"\xff\xc0\x00\x0b\x08\x00\x01\x00\x01"
    metadata = b"\xff\xe1" + struct.pack(">H", len(thumbnail) + 2) + thumbnail
    return b"\xff\xd8" + metadata + b"\xff\xff\xc2" + struct.pack(">HBHH", 11, 8, height, width)
