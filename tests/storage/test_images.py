import struct

from storage.images import read_header
from tests.support.sample_images import jpeg_header, png

WEBP = b"RIFF\0\0\0\0WEBP"
IMAGES = [
    ("image/png", png(300, 2)),
    ("image/jpeg", jpeg_header(300, 2)),
    ("image/gif", b"GIF89a" + struct.pack("<HH", 300, 2)),
    ("image/webp", WEBP + b"VP8 " + bytes(7) + b"\x9d\x01\x2a" + struct.pack("<HH", 300, 2)),
    ("image/webp", WEBP + b"VP8L" + bytes(4) + b"\x2f" + struct.pack("<I", 299 | 1 << 14)),
    ("image/webp", WEBP + b"VP8X" + bytes(8) + b"\x2b\x01\x00\x01\x00\x00"),
]


def test_a_header_gives_the_format_and_dimensions_unless_it_is_cut_short():
    for media_type, content in IMAGES:
        assert read_header(content) == (media_type, 300, 2)
        for length in range(len(content)):
            assert read_header(content[:length]) in (None, (media_type, 300, 2))


def test_other_content_has_no_header():
    for content in (b"", b"<svg/>", b"version https://git-lfs", WEBP + b"ALPH", b"\xff\xd8" * 9999):
        assert read_header(content) is None
