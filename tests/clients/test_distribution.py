"""The bundle for Claude Desktop and the registry's `server.json`, against their own schemas."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import jsonschema
import pytest
from mcp import Client, StdioServerParameters
from uv import find_uv_bin

from mddbd import __version__
from scripts.build_bundle import build_bundle
from tests.support.installing import NPM_INSTALL, installed
from tests.support.waiting import eventually
from tests.support.wire import PROJECT_ROOT

MCPB = Path(__file__).parent / "mcpb"
REGISTRY_MODULE = "github.com/modelcontextprotocol/registry@v1.5.0"


@pytest.fixture(scope="module")
def mcpb(node):
    return installed("mcpb", MCPB / "package.json", NPM_INSTALL)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return build_bundle(tmp_path_factory.mktemp("dist"))


def test_the_bundles_manifest_follows_its_schema(bundle, mcpb):
    with ZipFile(bundle) as archive:
        manifest, names = json.loads(archive.read("manifest.json")), archive.namelist()
    schemas = mcpb / "node_modules/@anthropic-ai/mcpb/dist"
    schema = schemas / f"mcpb-manifest-v{manifest['manifest_version']}.schema.json"

    jsonschema.validate(manifest, json.loads(schema.read_text()))

    assert manifest["version"] == __version__
    assert manifest["server"]["entry_point"] in names


async def test_the_unpacked_bundle_serves_the_chosen_folder(bundle, mcpb, node, tmp_path):
    notes, extension = tmp_path / "My notes, née $x", tmp_path / "Claude Extensions"
    notes.mkdir()
    (notes / "bees.md").write_text("# Bees\n\nA swarm leaves with the old queen.\n")
    data = tmp_path / "data"
    edit = {
        "collection": "notes",
        "key": "bees.md",
        "edits": [{"action": "replace", "find": "old", "text": "young"}],
    }

    def install(**settings):
        host = [node, shutil.copy(MCPB / "host.mjs", mcpb), bundle, extension]
        config = json.loads(
            subprocess.check_output([*host, json.dumps({"folder": str(notes)} | settings)])
        )
        assert config["command"] == "uv"
        env = os.environ | {"UV_PYTHON": sys.executable, "XDG_DATA_HOME": str(data)}
        return Client(StdioServerParameters(command=find_uv_bin(), args=config["args"], env=env))

    async with install() as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        await eventually(
            lambda: client.call_tool("full_text_search", {"query": "swarms"}),
            lambda found: "with the old queen" in found.content[0].text,
        )
    async with install(write_back=True) as client:
        edited = await client.call_tool("edit_document", edit)

    assert "edit_document" not in tools
    assert not edited.is_error, edited.content
    assert "young queen" in (notes / "bees.md").read_text()
    assert [file.name for file in notes.iterdir()] == ["bees.md"]
    assert len(list(data.glob("mddbd/*.db"))) == 1


def test_the_registry_entry_follows_its_schema(tmp_path):
    if not shutil.which("go"):
        pytest.skip("needs go, since the MCP registry's schemas are in its Go module")
    download = ["go", "mod", "download", "-json", REGISTRY_MODULE]
    module = Path(json.loads(subprocess.check_output(download, cwd=tmp_path))["Dir"])
    files = (module / "internal/validators/schemas").glob("*.json")
    schemas = {schema["$id"]: schema for schema in map(json.loads, map(Path.read_text, files))}
    entry = json.loads((PROJECT_ROOT / "server.json").read_text())

    jsonschema.validate(entry, schemas[entry["$schema"]])

    assert entry["version"] == __version__
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(entry | {"remotes": [{"type": "stdio"}]}, schemas[entry["$schema"]])
