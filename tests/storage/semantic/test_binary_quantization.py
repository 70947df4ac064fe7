from functools import partial

import numpy as np
import pytest

from storage.semantic.binary_quantization import BinaryCodes


@pytest.mark.parametrize(("dimensions", "compared"), [(256, 64), (385, 64), (1536, 256)])
def test_hamming_distance_covers_the_strongest_dimensions_of_the_query(dimensions, compared):
    rng = np.random.default_rng(1)
    centroid, query = rng.normal(size=(2, dimensions))
    strongest = np.argsort(np.abs(query - centroid))[-compared:]
    codes, vectors = BinaryCodes(centroid), np.empty((0, dimensions))
    for size in (5, 4301, 4302, 77, 0, 9):
        kept = min(size, len(vectors))
        changed = np.r_[np.flatnonzero(rng.random(kept) < 0.05), kept:size]
        vectors = np.resize(vectors, (size, dimensions))
        vectors[changed] = rng.normal(size=(len(changed), dimensions))
        vectors[changed[:1]] = 2 * centroid - query  # It differs in every sign.
        codes.resize(size)
        codes.update(partial(vectors.take, axis=0, mode="clip"), changed)
        differs = (vectors > centroid) != (query > centroid)
        assert codes.distances(query, size).tolist() == differs[:, strongest].sum(axis=1).tolist()
