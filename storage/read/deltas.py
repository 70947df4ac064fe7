"""Past texts as reverse deltas: their encoding, and how a revision's text is rebuilt from them.

A text is in `bodies` until `write.compaction` moves it to `deltas`, some time after it is replaced.
A delta is a zstd frame whose dictionary is its base, the text that replaced it. A delta without a
base is a keyframe, which ends a chain.

History is erased oldest first, and a base is always newer than its delta. So erasing breaks no
chain, and a delta that stays holds nothing of an erased text.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import zstandard

from storage.concurrency import TimeSlice, batched, offload_if
from storage.db.engine import Reader
from storage.errors import Unavailable
from storage.files import content_digest
from storage.read.records import DocumentRecord

_LEVEL = 3
_BATCH_TEXTS = 100
_BATCH_BYTES = 4 << 20
_INLINE_BYTES = 1 << 20
"""The largest text that is decompressed or hashed on the event loop."""


class WantedText(NamedTuple):
    """A text as a revision describes it."""

    body: int
    size: int
    digest: bytes


class _Stored(NamedTuple):
    """A text's row in `deltas` or in `bodies`. Every field is None if it has neither."""

    base_body: int | None
    delta: bytes | None
    text: bytes | None


def compress(text: bytes, base: bytes | None) -> bytes:
    """Encode a text as a delta against a base, or as a keyframe."""
    # By default, zstd's window and hash table would cover only the end of a large base.
    bits = max((len(text) + len(base or b"")).bit_length(), zstandard.WINDOWLOG_MIN)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, window_log=bits, hash_log=min(bits - 2, 22)
    )
    compressor = zstandard.ZstdCompressor(
        dict_data=_as_dictionary(base), compression_params=parameters
    )
    return compressor.compress(text)


def decompress(delta: bytes, base: bytes | None) -> bytes:
    return zstandard.ZstdDecompressor(dict_data=_as_dictionary(base)).decompress(delta)


def _as_dictionary(base: bytes | None) -> zstandard.ZstdCompressionDict | None:
    if not base:
        return None
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


async def with_texts(database: Reader, records: Sequence[DocumentRecord]) -> list[DocumentRecord]:
    """Complete the records of past revisions that were selected `with_body`.

    One that has been erased since is left out. Raises `Unavailable` if a text is damaged.
    """
    wanted = {
        WantedText(record.body, record.content.size, record.content.digest)
        for record in records
        if record.content.text is None
    }
    texts: dict[int, bytes | None] = {}
    for batch in in_batches(sorted(wanted)):
        texts |= await rebuild(database, batch)
    complete = []
    for record in records:
        if record.content.text is not None:
            complete.append(record)
        elif (text := texts.get(record.body)) is not None:
            complete.append(record._replace(content=record.content._replace(text=text)))
        elif record.body in texts:
            raise Unavailable(
                f"the stored text of revision {record.revision} is damaged: run `mddbd check`"
            )
    return complete


def in_batches(wanted: Iterable[WantedText]) -> Iterable[list[WantedText]]:
    """Split texts into batches that `rebuild` can hold in memory."""
    return batched(wanted, attrgetter("size"), _BATCH_BYTES, _BATCH_TEXTS)


async def rebuild(database: Reader, wanted: Sequence[WantedText]) -> dict[int, bytes | None]:
    """Return texts by body, with None for a damaged one. One that is not stored is left out."""
    # One statement reads whole chains, so no compaction or truncation can come between its links.
    rows = await database.fetch(
        f"""WITH RECURSIVE wanted (body) AS
            (VALUES {",".join(["(CAST(? AS BIGINT))"] * len(wanted))}),
        chain (body) AS (
            SELECT body FROM wanted UNION
            SELECT (SELECT base_body FROM deltas WHERE body = chain.body) FROM chain
        ) SELECT body, (SELECT base_body FROM deltas WHERE body = chain.body),
            (SELECT CAST(delta AS BLOB) FROM deltas WHERE body = chain.body),
            (SELECT CAST(text AS BLOB) FROM bodies WHERE body = chain.body)
        FROM chain WHERE body IS NOT NULL""",
        [each.body for each in wanted],
    )
    stored = {body: _Stored(*columns) for body, *columns in rows}
    texts: dict[int, bytes | None] = {}
    time_slice = TimeSlice()
    # Newest first, so that an older text of the same chain starts from the one just rebuilt.
    for body, size, digest in sorted(wanted, reverse=True):
        if any(column is not None for column in stored[body]):
            text = await _apply_chain(body, stored, time_slice)
            is_intact = (
                text is not None
                and len(text) == size
                and await offload_if(size > _INLINE_BYTES, partial(content_digest, text)) == digest
            )
            texts[body] = text if is_intact else None
            if is_intact:
                stored[body] = _Stored(None, None, text)
    return texts


async def _apply_chain(
    body: int, stored: Mapping[int, _Stored], time_slice: TimeSlice
) -> bytes | None:
    """Decompress a text, starting from the far end of its chain. Return None if that fails."""
    chain: list[bytes] = []
    link = stored[body]
    while link.text is None:
        if link.delta is None or len(chain) == len(stored):  # A link is missing, or it is a cycle.
            return None
        chain.append(link.delta)
        if link.base_body is None:
            break
        link = stored[link.base_body]
    text = link.text
    try:
        for delta in reversed(chain):
            is_long = zstandard.frame_content_size(delta) > _INLINE_BYTES
            text = await offload_if(is_long, partial(decompress, delta, text))
            await time_slice.pause_if_over()
    except (zstandard.ZstdError, MemoryError):  # A damaged header may declare any size.
        return None
    return text
