import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from itertools import count

from tests.support.git import Upstream, commit, git, serving_git
from tests.support.storage import assert_consistent
from tests.support.waiting import eventually_sync


def test_each_acknowledged_write_is_pushed_once_despite_kill_9(workspace, length, figures):
    rng, numbers, acknowledged = random.Random(1), count(), []
    upstream = Upstream(workspace.folder / "upstream")
    upstream.push({"log.md": "# Theirs\n\n0\n\n# Ours\n\n"})
    kills, kills_with_unpushed = length(quick=4, full=100), 0

    def append_until_killed(daemon):
        with suppress(OSError, HTTPException, ValueError):
            for number in numbers:
                line = f"line {number}."
                edits = [{"action": "append", "text": line}]
                daemon.rest("edit", collection="docs", key="log.md", edits=edits)
                acknowledged.append(line)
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
        for number in range(kills):
            daemon, before = workspace.serve(*flags, no_proxy="127.0.0.1"), len(acknowledged)
            eventually_sync(lambda: get_git(daemon).get("commit"))  # noqa: B023
            with ThreadPoolExecutor(1) as pool:
                pool.submit(append_until_killed, daemon)
                eventually_sync(lambda: len(acknowledged) > before)  # noqa: B023
                time.sleep(rng.uniform(0, 0.6))
                kills_with_unpushed += get_git(daemon)["unpushed"] > 0
                daemon.process.kill()
            daemon.process.wait()
            eventually_sync(lambda: change_upstream(number))  # noqa: B023
        daemon = workspace.serve(*flags, no_proxy="127.0.0.1")
        status = eventually_sync(
            lambda: get_git(daemon),
            lambda git: not git["unpushed"] and git["commit"] == upstream.log("%H")[0],
        )
        text = upstream.read("log.md")
        assert daemon.rest("get", collection="docs", key="log.md")["contentMd"] == text
        assert daemon.stop() == 0

    lines = [line for line in text.splitlines() if line.startswith("line ")]
    assert [line for line in lines if line in acknowledged] == acknowledged
    assert upstream.log().count("Update log.md") == len(lines) == len(set(lines))
    assert f"\n{kills}\n" in text
    assert not status["conflicts"]
    assert kills_with_unpushed, "no kill met an unpushed write"
    assert_consistent(workspace.folder / "mddb.db")
    figures(kills=kills, kills_with_unpushed=kills_with_unpushed, commits=len(lines))
