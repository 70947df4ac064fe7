"""The analysis cache that the segment builder keeps from one segment to the next."""

import pytest

from storage.fulltext.segment import build


@pytest.mark.parametrize("chunk", ["0f" * 6000, "窯" * 800], ids=["long", "many tokens"])
def test_a_few_large_chunks_fill_the_cache(monkeypatch, chunk):
    monkeypatch.setattr(build, "_MAX_CACHE_BYTES", 10_000)
    cache = build.AnalysisCache()
    cache.chunks[b"kiln"]
    assert not cache.is_full

    cache.chunks[chunk.encode()]

    assert cache.is_full
