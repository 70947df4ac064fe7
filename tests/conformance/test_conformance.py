import pytest

from tests.support import conformance


def test_every_scenario_of_the_official_suite_passes(tmp_path):
    if reason := conformance.find_missing_requirement():
        pytest.skip(reason)

    report = conformance.run(tmp_path)

    assert report.failures == []
    assert str(report).startswith("82 of 82 scenarios")


@pytest.mark.parametrize(
    "statuses", [["SUCCESS", "FAILURE"], ["SUCCESS", "WARNING"], ["INFO", "SKIPPED"], []]
)
def test_a_scenario_can_fail(statuses):
    report = conformance.ConformanceReport()

    report.judge("example", [{"id": "check", "status": status} for status in statuses])

    assert (report.passed, report.scenarios, len(report.failures)) == (0, 1, 1)
