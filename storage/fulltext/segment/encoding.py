"""The compact encodings of positions and of word offsets, which are most of an index's size."""

import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from storage.fulltext.segment.arrays import Ints, concat_ranges, cumulative_bounds, run_starts

_MORE = 0x80
"""The bit of a varint's byte that says that another byte follows."""
_BLOCK_BYTES = 64
"""The bytes between skip pointers: as many as a 64-bit word has bits."""
_LONG_GAP = 0xFF
"""A byte that adds its value to the gap in the next byte."""
_RAW_DEFLATE = -9
"""Deflate with no header and the smallest window, since Huffman coding alone needs none."""


def encode_positions(positions: Ints, posting_starts: Ints) -> Ints:
    """Encode each posting's positions as deltas, in big-endian varints of 7 bits a byte."""
    deltas = np.diff(positions, prepend=positions.dtype.type(0))
    deltas[posting_starts] = positions.take(posting_starts)
    sizes = np.ones(len(deltas), np.uint8)
    longer = [np.flatnonzero(deltas >= _MORE)]
    while len(longer[-1]):
        sizes[longer[-1]] += 1
        longer.append(longer[-1][deltas.take(longer[-1]) >> 7 * len(longer) >= _MORE])
    lasts = cumulative_bounds(sizes)[1:]
    lasts -= 1
    encoded = np.empty(int(sizes.sum()), np.uint8)
    encoded[lasts] = deltas.astype(np.uint8) & (_MORE - 1)
    for place, indexes in enumerate(longer[:-1], 1):
        digits = (deltas.take(indexes) >> 7 * place).astype(np.uint8)
        encoded[lasts.take(indexes) - place] = digits | _MORE
    return encoded


def byte_bounds(encoded: Ints, bounds: Ints) -> Ints:
    """Convert bounds that count encoded positions to bounds that count their bytes."""
    ends = np.flatnonzero(np.concatenate(([True], encoded < _MORE)))
    return ends.take(bounds)


def decode_position_sums(encoded: Ints) -> Ints:
    """Return 0 and then the running sum of the deltas, modulo 2**32.

    A position is its own sum less the sum before its posting's first position.
    """
    digits = (encoded & (_MORE - 1)).astype(np.uint32)
    has_more = encoded >= _MORE
    leading = has_more.nonzero()[0]
    place = 1
    while len(leading):
        digits[leading] <<= 7
        leading = leading[has_more.take(leading + place)]
        place += 1
    return np.concatenate((np.zeros(1, np.uint32), digits.cumsum(dtype=np.uint32)[~has_more]))


class PositionBlocks:
    """Encoded positions with a skip list, so that a few can be decoded without the rest."""

    def __init__(self, parts: Sequence[Ints]) -> None:
        padding = np.zeros(-sum(map(len, parts)) % _BLOCK_BYTES, np.uint8)
        encoded = np.concatenate([*parts, padding])
        self._blocks = encoded.reshape(-1, _BLOCK_BYTES)
        self._sizes = np.bitwise_count(np.packbits(encoded < _MORE).view(np.uint64))
        """How many positions end in each block."""
        self._bounds = cumulative_bounds(self._sizes)

    def decode(self, firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
        """Decode the blocks that hold some ascending ranges of the positions.

        Return their `decode_position_sums`, and the index there at which each range starts.
        """
        # A range starts in the block in which the position before it ends.
        starts = np.maximum(self._bounds.searchsorted(firsts) - 1, 0)
        ends = self._bounds.searchsorted(firsts + counts)
        blocks = concat_ranges(starts, ends - starts)
        blocks = blocks.take(run_starts(blocks))
        encoded = np.append(self._blocks.take(blocks, axis=0), np.uint8(0))  # It ends any varint.
        decoded_bounds = cumulative_bounds(self._sizes.take(blocks))
        skipped = self._bounds.take(starts) - decoded_bounds.take(blocks.searchsorted(starts))
        return decode_position_sums(encoded), firsts - skipped


def encode_word_gaps(gaps: Ints, bounds: Ints) -> list[bytes]:
    """Encode each text's gaps between word offsets as bytes, and apply Huffman coding."""
    long = np.flatnonzero(gaps >= _LONG_GAP)
    fillers = long.repeat(gaps[long] // _LONG_GAP)
    remainders = gaps.astype(np.uint8)
    remainders[long] = gaps[long] % _LONG_GAP
    data = np.insert(remainders, fillers, _LONG_GAP).tobytes()
    spans = pairwise((bounds + fillers.searchsorted(bounds)).tolist())
    return [_huffman_code(data[start:end]) for start, end in spans]


def decode_word_offsets(encoded: bytes) -> Ints:
    data = zlib.decompress(encoded, _RAW_DEFLATE)
    gaps = np.frombuffer(data, np.uint8)
    offsets = gaps.cumsum(dtype=np.uint32)
    return offsets[gaps != _LONG_GAP] if _LONG_GAP in data else offsets


def _huffman_code(data: bytes) -> bytes:
    coder = zlib.compressobj(1, zlib.DEFLATED, _RAW_DEFLATE, 6, zlib.Z_HUFFMAN_ONLY)
    return coder.compress(data) + coder.flush()
