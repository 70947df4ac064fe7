from dataclasses import replace

import numpy as np
import pytest

from storage.read.selection import Selection
from storage.semantic import matrix, similarity
from storage.semantic.arrays import normalize, top_k, top_k_of_groups
from storage.semantic.matrix import EXACT_ROWS, VectorMatrix
from storage.semantic.types import VectorQuery

ANY = VectorQuery([], Selection(), 10)


def labels(documents):
    return np.array([(number, 1, 0) for number in documents]).reshape(-1, 3)


def nearest(vector_matrix, vector, **options):
    """Return the ten best documents by the matrix's own scores, which may be estimates."""
    result = vector_matrix.nearest(vector, replace(ANY, **options), 10)
    best = top_k_of_groups(result.scores, result.labels[:, 0], 10)
    return result.labels[best, 0].tolist(), result.method


def test_the_matrix_agrees_with_a_dict_through_adds_and_removals():
    rng, vector_matrix, model = np.random.default_rng(1), VectorMatrix(8), {}
    for _ in range(300):
        numbers = rng.choice(60, rng.integers(1, 40), replace=False).tolist()
        vector_matrix.remove(numbers)
        for number in numbers:
            model.pop(number, None)
            if rng.random() < 0.4:
                model[number] = normalize(rng.normal(size=(rng.integers(1, 30), 8)))
                vector_matrix.add(labels([number] * len(model[number])), model[number])
        query = normalize(rng.normal(size=8))
        ranked = sorted(model, key=lambda number: -(model[number] @ query).max())
        assert nearest(vector_matrix, query) == (ranked[:10], "flat")
        allowed = [number for number in ranked if number % 3 and number > 5]
        among = [number for number in range(60) if number % 3]
        assert nearest(vector_matrix, query, among=among, excluded=range(6))[0] == allowed[:10]


@pytest.mark.parametrize("by_document", [False, True])
@pytest.mark.parametrize("offset", [0, 30])
def test_the_candidates_of_an_exact_search_are_few_and_have_the_best(
    monkeypatch, offset, by_document
):
    monkeypatch.setattr(matrix, "EXACT_ROWS", 100)
    rng, vector_matrix, rows = np.random.default_rng(1), VectorMatrix(64), np.arange(3000)
    vectors = rng.normal(size=(3100, 64))
    vectors[:, 0] += offset  # Some models have a dimension that dwarfs the others.
    vectors[:40] = vectors[0] + rng.normal(size=(40, 64)) / 500  # Closer than a code's step.
    vectors[3000:3020] = vectors[0] + rng.normal(size=(20, 64)) / 2
    vectors, queries = np.split(normalize(vectors), [3000])
    for part in np.split(rows, 30):
        vector_matrix.add(np.stack([part // 3, part * 0, part % 3], axis=1), vectors[part])
    for query in queries:
        found = vector_matrix.nearest(query, replace(ANY, by_document=by_document), 10)
        scores = vectors @ query
        best = top_k_of_groups(scores, rows // 3, 10) if by_document else top_k(scores, 10)
        assert set(best) <= set(3 * found.labels[:, 0] + found.labels[:, 2])
        assert found.vectors is None
        assert len(found.labels) < 60


@pytest.fixture(scope="module")
def clustered():
    """Clustered vectors whose centroid is far from the origin, as with many models."""
    rng = np.random.default_rng(1)
    centers = rng.normal(size=(1000, 256)) + 3
    return normalize(np.repeat(centers, 48, axis=0) + rng.normal(size=(48_000, 256)))


def test_a_large_matrix_uses_binary_quantization_and_filters_before_shortlisting(clustered):
    vector_matrix, numbers = VectorMatrix(256), np.arange(len(clustered))
    for start in range(0, len(clustered), 4000):
        vector_matrix.add(labels(numbers[start : start + 4000]), clustered[start : start + 4000])
    vector_matrix.remove(range(0, 48_000, 7))
    for query in clustered[::2500]:
        for among in (None, [number for number in range(48_000) if number % 3]):
            exact, method = nearest(vector_matrix, query, among=among, is_exact=True)
            assert method == "flat"
            assert nearest(vector_matrix, query, among=among) == (exact, "bq")
            assert all(number % 7 and (not among or number % 3) for number in exact)
    assert nearest(vector_matrix, clustered[0], among=range(EXACT_ROWS))[1] == "flat"


def test_the_shortlist_grows_for_a_query_with_no_close_neighbor(clustered):
    vector_matrix, rng = VectorMatrix(256), np.random.default_rng(2)
    vector_matrix.add(labels(range(48_000)), clustered)
    found = 0
    for query in normalize(clustered.mean(axis=0) + rng.normal(size=(30, 256)) / 50):
        result = vector_matrix.nearest(query, ANY, 10)
        assert result.method == "bq"
        found += np.isin(top_k(clustered @ query, 10), result.labels[:, 0]).sum()
    assert found >= 0.95 * 300


def test_long_documents_do_not_crowd_out_the_rest(clustered):
    vector_matrix = VectorMatrix(256)
    vector_matrix.add(labels([0] * 3000), np.tile(clustered[0], (3000, 1)))
    vector_matrix.add(labels(range(1, 48_000)), clustered[1:])
    assert (
        nearest(vector_matrix, clustered[0])[0]
        == nearest(vector_matrix, clustered[0], is_exact=True)[0]
    )


def test_a_chain_of_similar_pairs_is_one_cluster():
    angles = np.radians([0, 200, 20, 100, 40, 205, 300])
    vectors = normalize(np.stack([np.cos(angles), np.sin(angles)], axis=1))
    result = similarity.cluster(np.arange(10, 17), vectors, 0.9)
    assert ([list(group) for group in result.groups], result.pairs) == ([[10, 12, 14], [11, 15]], 3)
    assert result.groups[1][11] == pytest.approx(np.cos(np.radians(5)))
