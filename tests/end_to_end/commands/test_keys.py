"""API keys from the command line, used by the official client on a daemon that requires them."""

import os
import urllib.error

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support import wire

SECRETS = {"MDDB_AUTH_JWT_SECRET": "f00d" * 8, "MDDB_AUTH_ADMIN_PASSWORD": "correct horse"}


async def search(daemon, key, mode):
    headers = {"Authorization": f"Bearer {key}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False) as http,
        Client(streamable_http_client(daemon.mcp_url, http_client=http), mode=mode) as client,
    ):
        found = await client.call_tool("full_text_search", {"query": "swarm"})
    return [hit["document"]["collection"] for hit in found.structured_content["results"]]


async def test_a_scoped_key_works_at_once_until_it_is_revoked_and_no_secret_is_kept(workspace):
    workspace.write({"notes/a.md": "A swarm."})
    for collection in ("open", "private"):
        workspace.run("import", "notes", "--collection", collection)
    daemon = workspace.serve(MDDB_AUTH_ENABLED="true", MDDB_LOG_LEVEL="debug", **SECRETS)
    made = workspace.run("keys", "create", "--collection", "open", "--read-only", "--expires", "1h")
    key = made.stdout.decode().strip()
    for mode in ("legacy", wire.STATELESS):
        assert await search(daemon, key, mode) == ["open"]
    token = daemon.rest("auth/login", username="admin", password="correct horse")["token"]

    [listed] = workspace.json("keys", "list")["keys"]
    assert (listed["collections"], listed["readOnly"], "key" in listed) == (["open"], True, False)
    assert workspace.run("keys", "revoke", listed["fingerprint"]).returncode == 0
    with pytest.raises(urllib.error.HTTPError, match="401"):
        daemon.rest("stats", key)

    assert daemon.stop() == 0
    kept = b"".join(path.read_bytes() for path in workspace.folder.rglob("*") if path.is_file())
    assert [secret for secret in (key, token, *SECRETS.values()) if secret.encode() in kept] == []


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["list"], "there is no database"),
        (["revoke", "0123abcd"], "there is no database"),
        (["create", "--collection", os.fsdecode(b"\xff")], "not valid UTF-8"),
    ],
)
def test_a_usage_error_is_named_and_creates_no_database(workspace, arguments, says):
    finished = workspace.run("keys", *arguments)
    assert (finished.returncode != 0, says in finished.stderr.decode()) == (True, True)
    assert list(workspace.folder.iterdir()) == []


def test_a_key_in_a_new_database_comes_with_a_warning(workspace):
    warned = [b"new database" in workspace.run("keys", "create").stderr for _ in range(2)]
    assert warned == [True, False]
