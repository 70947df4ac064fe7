"""Real clients list, search and read, from a server that serves both eras or is pinned to one.

A driver takes a job as JSON, and prints as JSON what its client got, or the client's error.
"""

import json
import os
import re

import pytest

from tests.support.processes import COMMAND, Workspace
from tests.support.waiting import TIMEOUT
from tests.support.wire import HANDSHAKE, STATELESS, tool, without_nones

REFUSED = None

PINS = [None, STATELESS, HANDSHAKE]

# A client, its mode, and the revision that it negotiates under each of the pins.
OUTCOMES = [
    ("python_1", None, HANDSHAKE, REFUSED, HANDSHAKE),
    ("python_2", "legacy", HANDSHAKE, REFUSED, HANDSHAKE),
    ("python_2", "auto", STATELESS, STATELESS, HANDSHAKE),
    ("python_2", STATELESS, STATELESS, STATELESS, REFUSED),
    ("typescript_1", None, HANDSHAKE, REFUSED, HANDSHAKE),
    ("typescript_2", "legacy", HANDSHAKE, REFUSED, HANDSHAKE),
    ("typescript_2", "auto", STATELESS, STATELESS, HANDSHAKE),
    ("typescript_2", STATELESS, STATELESS, STATELESS, REFUSED),
    ("inspector", "legacy", HANDSHAKE, REFUSED, HANDSHAKE),
    ("inspector", "auto", STATELESS, STATELESS, HANDSHAKE),
    ("inspector", "modern", STATELESS, STATELESS, REFUSED),
]

CASES = [
    (client, mode, pin, revision)
    for client, mode, *revisions in OUTCOMES
    for pin, revision in zip(PINS, revisions, strict=True)
]

REASONS = {STATELESS: f"pinned to MCP {STATELESS}", HANDSHAKE: f"use {HANDSHAKE}"}

DOCUMENTS = {
    "bees/swarms.md": "# Swarms\n\nA swarm leaves with the old queen — naïve, 蜂, 🐝.\r\n",
    "bees/honey.md": "# Honey\n\nTake it before the bees are swarming, and leave them enough.\n",
    "bread.md": "# Bread\n\nFlour, water and salt.\n",
}


def pinned(pin):
    return without_nones({"MDDB_MCP_PROTOCOL_VERSION": pin})


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    """Start one daemon for each pin, on the same database."""
    with Workspace(tmp_path_factory.mktemp("clients")) as workspace:
        workspace.write({f"notes/{key}": text for key, text in DOCUMENTS.items()})
        assert workspace.json("import", "notes", "--collection", "notes")["added"] == 3
        yield {pin: workspace.serve(**pinned(pin)) for pin in PINS}


@pytest.fixture(params=["http", "stdio"])
def transport(request):
    return request.param


@pytest.fixture
def drive(request, daemons, transport, tmp_path):
    """Run a client, and return its report and what the server logged meanwhile."""

    def drive(client, mode, pin):
        daemon = daemons[pin]
        stdio = {"command": COMMAND, "args": ["stdio"], "env": pinned(pin)}
        job = {
            "mode": mode,
            "call": tool("full_text_search", collection="notes", query="swarm"),
            "uri": "mddb://notes/bees/swarms.md",
        } | ({"url": daemon.mcp_url} if transport == "http" else {"stdio": stdio})
        logged_before = daemon.log.read_text()
        finished = request.getfixturevalue(client)(
            json.dumps(job),
            cwd=daemon.log.parent,
            # No client sees the user's own settings, files or proxy.
            env={
                "PATH": os.environ["PATH"],
                "HOME": str(tmp_path),
                "NODE_COMPILE_CACHE": str(daemon.log.parent / "compiled"),
            },
            input=b"",
            timeout=4 * TIMEOUT,
        )
        assert finished.returncode == 0, finished.stderr
        logged = daemon.log.read_text().removeprefix(logged_before)
        return json.loads(
            finished.stdout
        ), logged if transport == "http" else finished.stderr.decode()

    return drive


@pytest.mark.parametrize(
    ("client", "mode", "pin", "revision"), [case for case in CASES if case[-1] is not REFUSED]
)
def test_a_client_lists_searches_and_reads(drive, client, mode, pin, revision):
    report, log = drive(client, mode, pin)

    assert report.get("revision") == revision, (report, log)
    assert {"full_text_search", "get_document"} <= set(report["tools"])
    hits = report["found"]["results"]
    assert [hit["document"]["key"] for hit in hits] == ["bees/swarms.md", "bees/honey.md"]
    assert report["text"] == DOCUMENTS["bees/swarms.md"]
    assert "Traceback" not in log


@pytest.mark.parametrize(
    ("client", "mode", "pin"), [case[:-1] for case in CASES if case[-1] is REFUSED]
)
def test_a_client_of_the_other_era_is_rejected(drive, transport, client, mode, pin):
    report, log = drive(client, mode, pin)

    hides_the_reason = (client, transport) == ("python_1", "http")
    assert ("400 Bad Request" if hides_the_reason else REASONS[pin]) in report["error"]
    if pin == STATELESS:
        assert re.search(f"Refused 'initialize'.*{REASONS[pin]}", log), log
