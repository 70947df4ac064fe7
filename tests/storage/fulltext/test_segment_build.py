"""The segment builder: its analysis cache, its shortcuts and its encodings."""

import random
from bisect import bisect_left

import numpy as np
import pytest

from storage.analysis.tokenizer import tokenize_runs
from storage.documents import Document
from storage.fulltext.segment import build, encoding, files
from storage.fulltext.segment.arrays import BlockStrings


@pytest.mark.parametrize("chunk", ["0f" * 6000, "窯" * 800], ids=["long", "many tokens"])
def test_a_few_large_chunks_fill_the_cache(monkeypatch, chunk):
    monkeypatch.setattr(build, "_MAX_CACHE_BYTES", 10_000)
    cache = build.AnalysisCache()
    cache.chunks[b"kiln"]
    assert not cache.is_full

    cache.chunks[chunk.encode()]

    assert cache.is_full


def test_a_chunk_has_the_tokens_that_the_tokenizer_gives():
    rng = random.Random(1)
    pieces = ["kiln", "Glaze", "a", "A", "12", "-", "_", ".", "/", ":", "x" * 70]
    pieces += ["maxRetry", "HTTP", "s3", "1.5", "0", "'", "//", "+", "#"]
    for _ in range(5000):
        chunk, table = "".join(rng.choices(pieces, k=rng.randint(1, 6))), build._ChunkTable()
        table[chunk.encode()]
        tokens, starts = [], []
        for run in tokenize_runs(chunk):
            tokens += [(token.text, len(starts) + token.position) for token in run.tokens]
            starts += run.starts

        words = [list(table.word_ids)[word] for word in table.words]
        assert sorted(zip(words, table.positions, strict=True)) == sorted(tokens), chunk
        assert list(table.starts) == starts, chunk


def test_positions_of_every_width_are_decoded():
    postings = [[0, 127, 255, 16_639], [5], [2**21, 2**31 - 1], [2**31 - 1], [128]]
    bounds = np.cumsum([0, *map(len, postings)])

    encoded = encoding.encode_positions(np.concatenate(postings, dtype=np.int32), bounds[:-1])

    sums = encoding.decode_position_sums(encoded)
    for posting, start in zip(postings, bounds, strict=False):
        assert (sums[start + 1 :][: len(posting)] - sums[start]).tolist() == posting


def test_word_offsets_are_decoded_across_long_gaps():
    texts = [[255, 3, 254], [], [0, 70_000, 510], [256]]
    gaps, bounds = np.concatenate(texts).astype(np.int32), np.cumsum([0, *map(len, texts)])

    encoded = encoding.encode_word_gaps(gaps, bounds)

    assert [encoding.decode_word_offsets(text).tolist() for text in encoded] == [
        np.cumsum(text).tolist() for text in texts
    ]


def test_a_column_is_read_from_its_file_with_its_exceptions(tmp_path):
    body = ("kiln " * 300 + " ".join(f"word{number}" for number in range(99))).encode()
    document = Document(1, "notes", "n", "en", 1, {}, "n", body, len(body), 0, 0, None)
    built = build.build_segment([document], "en")
    counts = built.postings.counts

    files.write_segment(built, tmp_path / "segment")

    column = files.read_segment(tmp_path / "segment").postings.counts
    assert counts.max() == 300
    assert column[:1].itemsize == 1
    for start in range(len(counts)):
        assert column[start : start + 3].tolist() == counts[start : start + 3].tolist()


@pytest.mark.parametrize("seed", range(20))
def test_some_postings_are_decoded_without_the_rest(seed):
    chance = np.random.default_rng(seed)
    counts = chance.choice([1, 1, 2, 7, 200], 100)
    postings = [(1 << chance.integers(0, 23, count)).cumsum() for count in counts]
    firsts = counts.cumsum() - counts
    encoded = encoding.encode_positions(np.concatenate(postings, dtype=np.int32), firsts)
    blocks = encoding.PositionBlocks(np.array_split(encoded, 3))
    for wanted in ([0], [99], range(100), np.unique(chance.integers(0, 100, 10))):
        sums, starts = blocks.decode(firsts[wanted], counts[wanted])
        for index, start in zip(wanted, starts, strict=True):
            positions = sums[start + 1 :][: counts[index]] - sums[start]
            assert positions.tolist() == postings[index].tolist()


@pytest.mark.parametrize("count", [0, 1, 32, 33, 200])
def test_strings_in_blocks_are_found_as_in_a_list(count):
    items = [b"%03d" % (2 * number + 1) for number in range(count)]
    strings = BlockStrings.pack(items)
    assert list(strings.to_objects()) == strings.take(range(count)) == items
    for low in range(2 * count + 2):
        for width in (0, 1, 2, 100):
            bounds = b"%03d" % low, b"%03d" % (low + width)
            found = strings.between(*bounds)
            assert [found.start, found.stop] == [bisect_left(items, bound) for bound in bounds]
