from benchmarks import speed, workloads
from benchmarks.report import targets_table
from tests.support.processes import Workspace


def test_generated_documents_have_their_size_and_queries_are_distinct():
    documents = workloads.generated(200)
    assert 1650 < sum(len(document.text) for document in documents) / 200 < 1750
    assert len(set(workloads.queries(documents, 500))) == 500
    assert documents == workloads.generated(200)


def test_a_missed_target_is_reported_and_a_target_without_figures_is_skipped():
    loads = {"mddbd": {"load s": 2}, "meilisearch": {"load s": 13}}
    table = targets_table({"opensearch": loads, "aws": {"full-text": {"index / text": 0.5}}})
    assert table.splitlines()[2:] == [
        "| aws | full-text index / text | 0.5 | at most 0.6 | yes |",
        "| opensearch | meilisearch load s ÷ mddbd load s | 6.5 | at least 7 | NO |",
    ]


def test_a_server_given_by_its_url_is_measured_and_left_as_it_was(tmp_path):
    with Workspace(tmp_path) as workspace:
        daemon = workspace.serve()
        workload = speed.Workload(workloads.generated(1000), 20)
        figures = speed.at_url(workload, daemon.rest_url.removesuffix("/v1"), with_writes=True)
        assert figures.keys() >= {"snippets p50 ms", "load documents/s", "single writes/s"}
        assert figures.keys() >= {"get p50 ms", "repeated get p50 ms"}
        assert daemon.rest("stats")["collections"] == []
