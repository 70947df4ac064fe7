import numpy as np
import pytest

from storage.semantic.binary_quantization import BinaryCodes


@pytest.mark.parametrize(("dimensions", "compared"), [(256, 64), (385, 64), (1536, 256)])
def test_it_counts_the_signs_that_differ_where_the_query_is_furthest_out(dimensions, compared):
    chance = np.random.default_rng(1)
    centre, query = chance.normal(size=(2, dimensions))
    telling = np.argsort(np.abs(query - centre))[-compared:]
    signs, vectors = BinaryCodes(centre), np.empty((0, dimensions))
    for size in (5, 4301, 4302, 77, 0, 9):
        kept = min(size, len(vectors))
        changed = np.r_[np.flatnonzero(chance.random(kept) < 0.05), kept:size]
        vectors = np.resize(vectors, (size, dimensions))
        vectors[changed] = chance.normal(size=(len(changed), dimensions))
        vectors[changed[:1]] = 2 * centre - query  # It differs in every sign.
        signs.resize(size)
        signs.update(vectors, changed)
        differs = (vectors > centre) != (query > centre)
        assert signs.distances(query, size).tolist() == differs[:, telling].sum(axis=1).tolist()
