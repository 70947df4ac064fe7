"""The settings in deploy/ are real ones, and start a daemon."""

import re
from pathlib import Path

import yaml

from config.sources import load

DEPLOY = Path(__file__).parents[3] / "deploy"


def test_the_compose_files_settings_satisfy_production(workspace):
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["mddbd"]
    variables = {n: re.sub(r"\$\{.*\}", "s" * 32, v) for n, v in service["environment"].items()}
    daemon = workspace.serve(**variables)
    assert daemon.rest("auth/login", username="admin", password="s" * 32)["token"]
    assert (daemon.stop(), daemon.log.read_text()) == (0, "")


def test_the_units_settings_exist():
    variables = dict(re.findall(r"(MDDB_\w+)=(\S+)", (DEPLOY / "mddbd.service").read_text()))
    settings, warnings = load({}, variables, None)
    assert (settings.log_format, warnings) == ("json", [])
