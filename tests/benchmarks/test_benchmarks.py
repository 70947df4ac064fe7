from benchmarks import runs, workloads
from benchmarks.report import targets_table
from tests.support.processes import Workspace


def test_generated_documents_have_their_size_and_queries_are_distinct():
    documents = workloads.generated(200)
    assert 1650 < sum(len(document.text) for document in documents) / 200 < 1750
    assert len(set(workloads.queries(documents, 500))) == 500
    assert documents == workloads.generated(200)


def test_a_missed_target_is_reported_and_a_target_without_figures_is_skipped():
    table = targets_table({"mddbd": {"search p50 ms": 3}, "meilisearch": {"search p50 ms": 2}})
    assert table.splitlines()[2:] == [
        "| search p50 ms: mddbd ÷ meilisearch | 1.5 | at most 1 | NO |"
    ]


def test_a_server_given_by_its_url_is_measured_and_left_as_it_was(tmp_path):
    with Workspace(tmp_path) as workspace:
        daemon = workspace.serve()
        figures = runs.at_url(runs.Inputs(1000, 20, None), daemon.rest_url.removesuffix("/v1"))
        assert figures.keys() >= {"search p50 ms", "load documents/s", "single writes/s"}
        assert daemon.rest("stats")["collections"] == []
