import math

import pytest

from benchmarks import metrics
from benchmarks.baselines.bm25 import Bm25Index
from benchmarks.datasets import DataSets, Unavailable


def test_ndcg_discounts_by_rank_and_stops_at_ten():
    gains = {"best": 3, "good": 1}
    unjudged = list("abcdefghij")
    for ranking, expected in (
        (["best", "good"], 1),
        (["good", "a", "best"], (1 + 3 / 2) / (3 + 1 / math.log2(3))),
        ([*unjudged, "best"], 0),
        ([], 0),
    ):
        assert metrics.ndcg_at_10(ranking, gains) == pytest.approx(expected)
    assert metrics.ndcg_at_10(unjudged, dict.fromkeys([*unjudged, "k", "l"], 1)) == 1


def test_an_answer_is_covered_by_four_fifths_of_its_words():
    answer = "The keys are encrypted with one symmetric key"
    for passages, expected in (
        (["Encryption: one SYMMETRICAL key"], True),
        (["keys encrypted", "one symmetric"], True),
        (["The keys are encrypted with one"], False),
        ([], False),
    ):
        assert metrics.covers_answer(passages, answer) is expected


def test_an_exact_answer_is_within_one_passage():
    assert metrics.contains_answer(["no", "in New York."], "New York")
    assert not metrics.contains_answer(["New", "York", "new york"], "New York")


@pytest.mark.parametrize(
    ("name", "published"),
    [("cranfield", 0.3694), ("cisi", 0.3957), ("cacm", 0.5047), ("medline", 0.6986)],
)
def test_the_baseline_reproduces_the_ndcg_of_bm25s_and_trec_eval(outside_data, name, published):
    documents, questions = DataSets(outside_data).relevance(name)
    index = Bm25Index(documents)
    rankings = [index.search(question.query) for question in questions]
    assert metrics.mean_ndcg_at_10(rankings, questions) == pytest.approx(published, abs=0.0005)


def test_a_missing_data_set_is_named(tmp_path):
    for folder, reason in ((None, "MDDBD_TEST_DATA is not set"), (tmp_path, "articles.jsonl.xz")):
        with pytest.raises(Unavailable, match=reason):
            DataSets(folder).xquad()
