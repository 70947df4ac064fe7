import pytest

from tests.support import conformance


def test_every_scenario_of_the_official_suite_passes(tmp_path):
    if reason := conformance.what_is_missing():
        pytest.skip(reason)

    report = conformance.run(tmp_path)

    assert report.faults == []
    assert str(report).startswith("82 of 82 scenarios")


@pytest.mark.parametrize(
    "statuses", [["SUCCESS", "FAILURE"], ["SUCCESS", "WARNING"], ["INFO", "SKIPPED"], []]
)
def test_a_scenario_can_fail(statuses):
    report = conformance.Report()

    report.judge("example", [{"id": "check", "status": status} for status in statuses])

    assert (report.passed, report.scenarios, len(report.faults)) == (0, 1, 1)
