"""A smoke test of the real daemon, on the lowest version of each dependency in pyproject.toml."""

import subprocess
import tomllib
import urllib.request

import aiohttp
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from packaging.requirements import Requirement

from tests.support.installing import CREATE_VENV, PIP_INSTALL, installed
from tests.support.processes import Workspace
from tests.support.sample_files import WRITTEN_PAGE, docx, pdf
from tests.support.wire import PROJECT_ROOT

NOTES = {"collection": "notes"}
UPLOADS = {
    "page.html": b"<h1>Page</h1><p>amber</p>",
    "paper.tex": rb"\section{Paper} amber",
    "letter.docx": docx("amber"),
    "report.pdf": pdf(WRITTEN_PAGE),
}


def lowest_pins():
    """Return `name==floor` for each requirement of the build, the package and its users' extras."""
    pyproject = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())
    extras = pyproject["project"]["optional-dependencies"]
    lines = [*pyproject["build-system"]["requires"], *pyproject["project"]["dependencies"]]
    lines += [line for name, extra in extras.items() if name != "dev" for line in extra]
    pins = []
    for requirement in map(Requirement, lines):
        floors = [rule.version for rule in requirement.specifier if rule.operator in (">=", "==")]
        assert len(floors) == 1, f"{requirement} must declare its lowest version"
        pins.append(f"{requirement.name}=={floors[0]}\n")
    return "".join(pins)


def command_on_lowest_versions(tmp_path):
    (pins := tmp_path / "pins.txt").write_text(lowest_pins())
    folder = installed(
        "lowest-versions",
        pins,
        CREATE_VENV,
        [*PIP_INSTALL, "--requirement", pins.name],
    )
    this_package = ["--no-build-isolation", "--no-deps", "--force-reinstall", PROJECT_ROOT]
    subprocess.run([*PIP_INSTALL, *this_package], cwd=folder, check=True)
    return folder / "venv/bin/mddbd"


async def test_the_daemon_works_on_the_lowest_declared_versions(tmp_path, postgres):
    with Workspace(tmp_path, command=command_on_lowest_versions(tmp_path)) as workspace:
        workspace.write({"files/dog.md": "---\ntag: pet\n---\n# Rex\n\nOur puppy was vomiting."})
        daemon = workspace.serve(
            *("--watch", "files=files"),
            MDDB_AUTH_ENABLED="true",
            MDDB_AUTH_JWT_SECRET="s" * 32,
            MDDB_AUTH_ADMIN_PASSWORD="correct horse",
            MDDB_EMBEDDING_PROVIDER="local",
            MDDB_MCP_TOOLSETS="all",
            MDDB_METRICS_PUBLIC="true",
        )
        token = daemon.rest("auth/login", username="admin", password="correct horse")["token"]

        def rest(route, **body):
            return daemon.rest(route, token, **body)

        rest("schema/set", **NOTES, schema={"properties": {"code": {"pattern": "^[a-z]+$"}}})
        rest("add", **NOTES, key="a.md", contentMd="*Replication*", meta={"code": ["abc"]})
        assert rest("fts", **NOTES, query="replicated")["total"] == 1
        assert rest("fts", **NOTES, query="replicaton", fuzzy=1)["total"] == 1
        assert rest("render", contentMd="*a*")["html"] == "<p><em>a</em></p>\n"
        assert "/v1/add" in rest("openapi.json")["paths"]
        with urllib.request.urlopen(daemon.rest_url.replace("v1", "metrics")) as metrics:
            assert b"# TYPE" in metrics.read()

        headers = {"Authorization": f"Bearer {token}"}
        async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as session:
            form = aiohttp.FormData(NOTES)
            for name, content in UPLOADS.items():
                form.add_field("files[]", content, filename=name)
            async with session.post(f"{daemon.rest_url}/upload", data=form) as uploaded:
                assert (await uploaded.json())["added"] == len(UPLOADS)
        assert rest("fts", **NOTES, query="amber")["total"] == 3

        rest("vector-reindex", collection="files")
        async with (
            httpx2.AsyncClient(headers=headers) as http,
            Client(streamable_http_client(daemon.mcp_url, http_client=http)) as client,
        ):
            assert len((await client.list_tools()).tools) > 50
            found = await client.call_tool("semantic_search", {"query": "a sick dog"})
            assert found.structured_content["results"][0]["document"]["key"] == "dog.md"

        workspace.json("copy", workspace.json("backup")["backup"], postgres.url())
        assert workspace.json("search", "puppy", MDDB_DATABASE_URL=postgres.url())["total"] == 1
        assert daemon.stop() == 0
        assert "Traceback" not in daemon.log.read_text()
