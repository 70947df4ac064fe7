"""Fingerprints and chunk digests are stored: if they change, every user pays to embed again."""

import pytest

from mddbd.embedding.providers import resolve_spec
from storage.semantic.embedder import Embedder
from storage.semantic.types import EmbeddingModel


@pytest.mark.parametrize(
    ("name", "fingerprint", "digest"),
    [
        (
            "text-embedding-3-small",
            "498991d46e4db2b9127122414f55b4e3",
            "467e9411eba91b64036d08df4955364b",
        ),
        ("embeddinggemma", "f2fc0e3122f4de9177b563b74c56a424", "f7358f6d773398041a40bcae26b24191"),
    ],
)
def test_the_fingerprint_and_chunk_digests_are_stable(name, fingerprint, digest):
    spec = resolve_spec("openai", name, None, None, None, "key")
    embedder = Embedder(EmbeddingModel(spec, None, None), None, 1500)
    assert embedder.fingerprint == fingerprint
    assert embedder._digest("Guide > Żółć\n\nUse apt.").hex() == digest
