"""What the builder remembers from one segment to the next."""

import pytest

from storage.fulltext.segment import build


@pytest.mark.parametrize("chunk", ["0f" * 6000, "窯" * 800], ids=["long", "many tokens"])
def test_a_few_large_chunks_fill_its_memory(monkeypatch, chunk):
    monkeypatch.setattr(build, "_MAX_REMEMBERED_BYTES", 10_000)
    memory = build.Memory()
    memory.chunks[b"kiln"]
    assert not memory.is_full

    memory.chunks[chunk.encode()]

    assert memory.is_full
