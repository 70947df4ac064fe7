"""Runs the official MCP conformance suite against the real daemon, and judges its result files.

The suite's exit code ignores warnings and the scenarios that it does not score, so it is not used.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.installing import NPM_INSTALL, installed
from tests.support.processes import Workspace
from tests.support.wire import HANDSHAKE, PROJECT_ROOT, STATELESS

SUITE_FOLDER = PROJECT_ROOT / "tests" / "conformance"
RESULTS = PROJECT_ROOT / ".run" / "conformance"

SETTINGS = {"MDDB_MCP_PLUGINS": f"{SUITE_FOLDER / 'fixtures.py'}:register"}

NEVER_RUN = {"tasks-status-notifications"}
"""Scenarios that the suite skips for every server."""

_RESULT_FOLDER = re.compile(r"server-(.+)-\d{4}-\d\d-\d\dT[\d-]+Z")
_SECONDS_FOR_A_REVISION = 600


@dataclass
class ConformanceReport:
    scenarios: int = 0
    passed: int = 0
    checks: int = 0
    failures: list[str] = field(default_factory=list)

    def judge(self, scenario, checks):
        """A scenario passes if some check succeeded, and none failed or warned."""
        successes = sum(check["status"] == "SUCCESS" for check in checks)
        failures = [
            f"{check['status']} {check['id']}: {check.get('errorMessage')}"
            for check in checks
            if check["status"] not in ("SUCCESS", "INFO", "SKIPPED")
        ]
        if not failures and not successes:
            failures = ["no check succeeded"]
        self.scenarios += 1
        self.passed += not failures
        self.checks += successes
        self.failures += [f"{scenario}: {fault}" for fault in failures]

    def __str__(self):
        summary = f"{self.passed} of {self.scenarios} scenarios, {self.checks} checks passed"
        return "\n".join([*self.failures, summary])


def find_missing_requirement():
    """Return why the suite cannot run here, or `None`."""
    if not (shutil.which("node") and shutil.which("npm")):
        return "the conformance suite needs Node 22 and npm on PATH"
    version = subprocess.check_output(["node", "--version"], text=True).strip()
    if int(version.removeprefix("v").partition(".")[0]) < 22:
        return f"the conformance suite needs Node 22, and the one on PATH is {version}"
    return None


def run(results):
    with tempfile.TemporaryDirectory() as folder, Workspace(Path(folder)) as workspace:
        return judge(workspace.serve(**SETTINGS).mcp_url, (STATELESS, HANDSHAKE), results)


def judge(url, revisions, results):
    """Run the suite against `url`, and leave its files and output in the folder `results`."""
    report = ConformanceReport()
    for revision in revisions:
        checks = _run_revision(url, revision, results / revision)
        for scenario in _scenarios_of(revision):
            report.judge(f"{revision} {scenario}", checks.get(scenario, []))
    return report


def _package():
    folder = installed("conformance", SUITE_FOLDER / "package.json", NPM_INSTALL)
    return folder / "node_modules" / "@modelcontextprotocol" / "conformance"


def _scenarios_of(revision):
    """Read the suite's own list, so that a scenario which leaves no file counts as failed."""
    required = yaml.safe_load((_package() / "requirements" / f"{revision}.yaml").read_text())
    unscored = [
        scenario["scenario"] for scenario in required["not_scored"] if scenario["leg"] == "server"
    ]
    return [scenario for scenario in (*required["server"], *unscored) if scenario not in NEVER_RUN]


def _run_revision(url, revision, folder):
    """Run one revision's scenarios, and return the checks of each."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    options = ["--url", url, "--requirements", revision, "-o", folder]
    with (folder / "output.txt").open("wb") as output:
        subprocess.run(
            ["node", _package() / "dist" / "index.js", "server", *options],
            stdout=output,
            stderr=output,
            timeout=_SECONDS_FOR_A_REVISION,
        )
    return {
        _RESULT_FOLDER.fullmatch(file.parent.name)[1]: json.loads(file.read_bytes())
        for file in folder.glob("*/checks.json")
    }


def main():
    if reason := find_missing_requirement():
        sys.exit(reason)
    report = run(RESULTS)
    print(report)
    if report.failures:
        sys.exit(f"The suite's files are in {RESULTS}")


if __name__ == "__main__":
    main()
