from dataclasses import replace

import numpy as np
import pytest

from storage.read.documents import Selection
from storage.semantic import matrix
from storage.semantic.arrays import unit
from storage.semantic.matrix import EXACT_ROWS, VectorMatrix
from storage.semantic.types import VectorQuery

ANY = VectorQuery([], Selection(), 10)


def labels(documents):
    return np.array([(number, 1, 0) for number in documents]).reshape(-1, 3)


def nearest(shelf, vector, **options):
    found = shelf.nearest(vector, replace(ANY, **options), 10)
    return found.labels[:, 0].tolist(), found.method


def test_it_agrees_with_a_dict_through_adds_and_removals():
    chance, shelf, model = np.random.default_rng(1), VectorMatrix(8), {}
    for _ in range(300):
        numbers = chance.choice(60, chance.integers(1, 40), replace=False).tolist()
        shelf.remove(numbers)
        for number in numbers:
            model.pop(number, None)
            if chance.random() < 0.4:
                model[number] = unit(chance.normal(size=(chance.integers(1, 30), 8)))
                shelf.add(labels([number] * len(model[number])), model[number])
        query = unit(chance.normal(size=8))
        ranked = sorted(model, key=lambda number: -(model[number] @ query).max())
        assert nearest(shelf, query) == (ranked[:10], "flat")
        allowed = [each for each in ranked if each % 3 and each > 5]
        among = [each for each in range(60) if each % 3]
        assert nearest(shelf, query, among=among, excluded=range(6))[0] == allowed[:10]


@pytest.fixture(scope="module")
def clustered():
    """Off centre, as many models' vectors are."""
    chance = np.random.default_rng(1)
    topics = chance.normal(size=(1000, 256)) + 3
    return unit(np.repeat(topics, 48, axis=0) + chance.normal(size=(48_000, 256)))


def test_a_large_shelf_is_searched_by_signs_with_filters_before_the_cut(clustered):
    shelf, numbers = VectorMatrix(256), np.arange(len(clustered))
    for start in range(0, len(clustered), 4000):
        shelf.add(labels(numbers[start : start + 4000]), clustered[start : start + 4000])
    shelf.remove(range(0, 48_000, 7))
    for query in clustered[::2500]:
        for among in (None, [each for each in range(48_000) if each % 3]):
            exact, method = nearest(shelf, query, among=among, is_exact=True)
            assert method == "flat"
            assert nearest(shelf, query, among=among) == (exact, "bq")
            assert all(each % 7 and (not among or each % 3) for each in exact)
    assert nearest(shelf, clustered[0], among=range(EXACT_ROWS))[1] == "flat"


def test_long_documents_do_not_crowd_out_the_rest(clustered):
    shelf = VectorMatrix(256)
    shelf.add(labels([0] * 3000), np.tile(clustered[0], (3000, 1)))
    shelf.add(labels(range(1, 48_000)), clustered[1:])
    assert nearest(shelf, clustered[0])[0] == nearest(shelf, clustered[0], is_exact=True)[0]


def test_a_chain_of_like_pairs_is_one_group():
    angles = np.radians([0, 200, 20, 100, 40, 205, 300])
    vectors = unit(np.stack([np.cos(angles), np.sin(angles)], axis=1))
    found = matrix.alike(np.arange(10, 17), vectors, 0.9)
    assert ([list(each) for each in found.groups], found.pairs) == ([[10, 12, 14], [11, 15]], 3)
    assert found.groups[1][11] == pytest.approx(np.cos(np.radians(5)))
