import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from itertools import count
from urllib.parse import urlsplit

from tests.support import wire
from tests.support.git import Upstream, commit, git, serving_git
from tests.support.storage import assert_consistent
from tests.support.waiting import TIMEOUT, eventually_sync


def propose(daemon, **arguments):
    url, message = urlsplit(daemon.mcp_url), wire.tool("edit_document", **arguments)
    with closing(HTTPConnection(url.netloc, timeout=TIMEOUT)) as connection:
        body = wire.as_bytes(wire.request("tools/call", message))
        connection.request("POST", url.path, body, {"Content-Type": "application/json"})
        assert "proposal" in json.load(connection.getresponse())["result"]["structuredContent"]


def test_each_acknowledged_write_is_pushed_once_despite_kill_9(workspace, length, figures):
    rng, numbers, acknowledged = random.Random(1), count(), []
    upstream = Upstream(workspace.folder / "upstream")
    upstream.push({"log.md": "# Theirs\n\n0\n\n# Ours\n\n"})
    kills, kills_with_unpushed = length(quick=4, full=100), 0

    def accept_proposals(daemon):
        for proposal in daemon.rest("proposals")["proposals"]:
            daemon.rest("proposals/accept", id=proposal["id"])

    def append_until_killed(daemon):
        """Append lines, every other one by a proposal that is then accepted."""
        with suppress(OSError, HTTPException, ValueError):
            for number in numbers:
                line = f"line {number}."
                edits = [{"action": "append", "text": line}]
                write = partial(propose, daemon) if number % 2 else partial(daemon.rest, "edit")
                write(collection="docs", key="log.md", edits=edits)
                acknowledged.append(line)
                accept_proposals(daemon)
                time.sleep(0.02)

    def change_upstream(number):
        """A push of the killed daemon may still arrive, and get in the way."""
        upstream.pull()
        text = (upstream.work / "log.md").read_text().replace(f"\n{number}\n", f"\n{number + 1}\n")
        commit(upstream.work, {"log.md": text})
        try:
            git(upstream.work, "push", "--quiet", upstream.bare, "main")
        except AssertionError:
            git(upstream.work, "reset", "--hard", "HEAD~")
            return False
        return True

    def get_git(daemon):
        return daemon.rest("stats")["collections"][0]["folder"]["git"]

    with serving_git(upstream.bare.parent) as server:
        flags = ("--git", f"docs=http://{server.host}/remote.git", "--write-back")
        serve = partial(workspace.serve, *flags, no_proxy="127.0.0.1", MDDB_MCP_MODE="propose")
        for number in range(kills):
            daemon, before = serve(), len(acknowledged)
            eventually_sync(lambda: get_git(daemon).get("commit"))  # noqa: B023
            accept_proposals(daemon)
            with ThreadPoolExecutor(1) as pool:
                appending = pool.submit(append_until_killed, daemon)
                eventually_sync(lambda: len(acknowledged) > before or appending.done())  # noqa: B023
                time.sleep(rng.uniform(0, 0.6))
                kills_with_unpushed += get_git(daemon)["unpushed"] > 0
                assert not appending.done(), appending.exception()
                daemon.process.kill()
            daemon.process.wait()
            eventually_sync(lambda: change_upstream(number))  # noqa: B023
        accept_proposals(daemon := serve())
        status = eventually_sync(
            lambda: get_git(daemon),
            lambda git: not git["unpushed"] and git["commit"] == upstream.log("%H")[0],
        )
        text = upstream.read("log.md")
        assert daemon.rest("get", collection="docs", key="log.md")["contentMd"] == text
        assert daemon.stop() == 0

    lines = [line for line in text.splitlines() if line.startswith("line ")]
    assert [line for line in lines if line in acknowledged] == acknowledged
    assert len(upstream.log()) - kills - 1 == len(lines) == len(set(lines))
    assert f"\n{kills}\n" in text
    assert not status["conflicts"]
    assert kills_with_unpushed, "no kill met an unpushed write"
    assert_consistent(workspace.folder / "mddb.db")
    figures(kills=kills, kills_with_unpushed=kills_with_unpushed, commits=len(lines))
