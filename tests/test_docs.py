import re
import subprocess

import pytest

from config.settings import Settings, variable_of
from mddbd.http_errors import STATUSES
from scripts.generate_docs import DOCS, regenerated
from storage.errors import Failure
from tests.end_to_end.processes import Workspace

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", ROOT / "ARCHITECTURE.md", *sorted(DOCS.glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@each_page
def test_generated_parts_are_current(page):
    text = page.read_text("utf-8")
    assert text == regenerated(text), "run `make docs`"


@each_page
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in anchors(linked)
    for path in re.findall(r"`([\w/]+\.py)`", text):
        assert any(ROOT.glob(path)) or any(ROOT.glob(f"[a-z]*/**/{path}")), path


def test_every_error_code_is_documented_with_its_status():
    rows = re.findall(r"^\| (\d+) \| `(\w+)`", (DOCS / "rest.md").read_text("utf-8"), re.MULTILINE)
    assert {code: int(status) for status, code in rows} == STATUSES
    assert {kind.code for kind in Failure.__subclasses__()} <= STATUSES.keys()


def test_every_setting_that_a_page_or_a_message_names_exists():
    sources = [path for name in ("mddbd", "storage") for path in (ROOT / name).rglob("*.py")]
    named = {
        n for path in PAGES + sources for n in re.findall(r"MDDB_\w+", path.read_text("utf-8"))
    }
    others = {"MDDB_ADDR", "MDDB_CONFIG", "MDDB_CORS_ORIGIN", "MDDB_HTTP", "MDDB_MCP"}
    assert named - others <= set(map(variable_of, Settings.model_fields))


def test_every_curl_command_works_as_written(tmp_path, shell_tools):
    blocks = [
        b for p in PAGES for b in re.findall(r"```sh\n(curl.*?)```", p.read_text("utf-8"), re.S)
    ]
    with Workspace(tmp_path) as workspace:
        workspace.run("import", DOCS, "--collection", "docs")
        daemon = workspace.serve()
        for block in blocks:
            script = block.replace("localhost:8080/v1", daemon.rest_url)
            script = script.replace("localhost:9000/mcp", daemon.mcp_url)
            answer = subprocess.check_output(["bash", "-ec", script], text=True)
            assert answer.startswith(("{", "[")), block
            for failure in ('"error":', '"isError":true', '"results":[]'):
                assert failure not in answer, block
    assert len(blocks) > 5
