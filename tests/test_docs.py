import asyncio
import os
import re
import subprocess
from pathlib import Path
from shlex import quote

import pytest
from mcp import Client, StdioServerParameters

from config.settings import Settings, variable_name
from mddbd.http.errors import STATUSES
from scripts.generate_docs import DOCS, regenerate
from storage.errors import Failure
from tests.support.processes import COMMAND, Workspace
from tests.support.waiting import eventually

ROOT = DOCS.parent
BIN = Path(COMMAND).parent
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "ARCHITECTURE.md", *sorted(DOCS.glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_generated_parts_are_current(page):
    text = page.read_text("utf-8")
    assert text == regenerate(text), "run `make docs`"


@every_page
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in list_anchors(linked)
    for path in re.findall(r"`([\w/]+\.py)`", text):
        assert any(ROOT.glob(path)) or any(ROOT.glob(f"[a-z]*/**/{path}")), path


def test_the_code_that_the_architecture_quotes_is_in_the_source():
    def strip_lines(text):
        return "\n".join(line.strip() for line in text.splitlines() if line.strip())

    sources = [strip_lines(path.read_text("utf-8")) for path in (ROOT / "mddbd").rglob("*.py")]
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "ARCHITECTURE.md").read_text("utf-8"), re.S)
    assert blocks
    for definition in "\n\n".join(blocks).split("\n\n\n"):
        assert any(strip_lines(definition) in source for source in sources), definition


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
    assert named - others <= set(map(variable_name, Settings.model_fields))


def shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S)


def assert_curl_works(block, daemon):
    for command in re.findall(r"^curl .*", block.replace("\\\n", ""), re.M):
        assert re.search("localhost:(8080|9000)/", command), "an example may call only the daemon"
    script = block.replace("localhost:8080/v1", daemon.rest_url)
    script = script.replace("localhost:9000/mcp", daemon.mcp_url)
    output = subprocess.check_output(["bash", "-ec", script], text=True)
    assert output.startswith(("{", "[")), block
    for failure in ('"error":', '"isError":true', '"results":[]'):
        assert failure not in output, block


def test_every_curl_command_works_as_written(tmp_path, shell_tools):
    blocks = [block for page in PAGES for block in shell_blocks(page) if block.startswith("curl")]
    with Workspace(tmp_path) as workspace:
        workspace.run("import", DOCS, "--collection", "docs")
        daemon = workspace.serve()
        for block in blocks:
            assert_curl_works(block, daemon)
    assert len(blocks) > 5


class Terminal(Workspace):
    """A new user's shell, with the installed command on its PATH. Daemons take free ports."""

    def __init__(self, folder):
        super().__init__(folder, command="bash")

    def environment(self, **variables):
        path = os.pathsep.join([str(self.folder / "bin"), str(BIN), os.environ["PATH"]])
        return super().environment(HOME=str(self.folder), XDG_DATA_HOME="", PATH=path, **variables)

    def type(self, script, **options):
        finished = self.run("-eo", "pipefail", "-c", script, **options)
        assert finished.returncode == 0, (script, finished.stderr)
        return finished.stdout.decode()

    def start(self, command, after=""):
        return self.serve("-ec", f"{after}\nexec {command}")


def test_the_readmes_first_commands_serve_the_docs(tmp_path, shell_tools):
    """make is told that the environment of these tests is the one that it would install."""
    first, search, *_ = shell_blocks(README)
    run, test = (line.partition("#")[0].strip() for line in first.splitlines())
    assert test == "make test"  # Which is running.
    installed = f"-C {quote(str(ROOT))} --old-file=.venv/has-mddbd BIN={quote(str(BIN))}"
    database = quote(str(tmp_path / "run" / "mddb.db"))
    with Terminal(tmp_path) as terminal:
        daemon = terminal.start(f"{run} --silent {installed} RUN_DATABASE={database}")
        assert_curl_works(search, daemon)


def test_the_readmes_other_commands_serve_a_users_notes(tmp_path):
    """The installed command stands for the lines that install it, and a script for Claude Code's.

    The wheel and the image have tests of their own.
    """
    left_out = ("python3 -m venv", "export PATH=", "docker ")
    lines = [line for block in shell_blocks(README)[2:] for line in block.splitlines()]
    *commands, serve = (line for line in lines if line and not line.startswith(left_out))
    with Terminal(tmp_path) as terminal:
        terminal.write({"notes/boiler.md": "# Boiler\n\nIts service is due in spring.\n"})
        terminal.write({"bin/claude": '#!/bin/sh\nprintf "%s\\n" "$@" > ~/added\n'})
        (tmp_path / "bin" / "claude").chmod(0o755)
        assert "due in spring" in terminal.type("\n".join(commands))
        assert terminal.start(serve).rest("fts", query="boiler")["total"] == 1
    added = (tmp_path / "added").read_text().splitlines()
    command, *arguments = added[added.index("--") + 1 :]

    async def search_as_the_agent():
        server = StdioServerParameters(command=command, args=arguments)
        async with Client(server) as agent:
            found = await eventually(
                lambda: agent.call_tool("full_text_search", {"query": "boiler"}),
                lambda found: found.structured_content["results"],
            )
        return found.structured_content["results"]

    [hit] = asyncio.run(search_as_the_agent())
    assert hit["document"]["key"] == "boiler.md"


def test_the_commands_for_a_team_give_a_key_and_a_user(tmp_path, shell_tools):
    setting_up, adding_a_user = shell_blocks(DOCS / "authentication.md")
    exports, making_a_key = setting_up.split("mddbd &\n")
    with Terminal(tmp_path) as terminal:
        daemon = terminal.start("mddbd", after=exports)
        key = terminal.type(making_a_key).strip()
        assert_curl_works(adding_a_user, daemon)
        ann = daemon.rest("auth/login", username="ann", password="her own passphrase")["token"]
        daemon.rest("add", ann, collection="docs", key="a.md", contentMd="Hers")
        assert daemon.rest("get", key, collection="docs", key="a.md")["contentMd"] == "Hers"
