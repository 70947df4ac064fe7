"""Several processes on one database."""

import itertools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support import wire
from tests.support.storage import assert_consistent
from tests.support.waiting import TIMEOUT

LOG = {"collection": "notes", "key": "log.md"}


class Agent:
    """A stdio server, with a client that makes one call at a time."""

    def __init__(self, workspace, *flags, **variables):
        self.process = subprocess.Popen(
            [workspace.command, "stdio", *flags],
            cwd=workspace.folder,
            env=workspace.environment(**variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        workspace.enter_context(self.process)
        workspace.callback(self.process.terminate)

    def call(self, name, /, **arguments):
        message = wire.stateless("tools/call", wire.tool(name, **arguments))
        self.process.stdin.write(json.dumps(message, ensure_ascii=False).encode() + b"\n")
        result = json.loads(self.process.stdout.readline().decode())["result"]
        assert not result.get("isError"), result
        return result["structuredContent"]

    def append(self, line):
        self.call("edit_document", **LOG, edits=[{"action": "append", "text": line}])

    def lines(self):
        return self.call("get_document", **LOG)["content_md"].splitlines()


def test_servers_commands_and_a_daemon_can_start_at_the_same_moment(workspace):
    workspace.write({"notes/file.md": "text"})
    with ThreadPoolExecutor(6) as pool:
        daemon = pool.submit(workspace.serve)
        imported = pool.submit(workspace.json, "import", "notes", "--collection", "notes")
        added = [
            pool.submit(
                Agent(workspace).call, "add_document", collection="notes", key=key, content_md=key
            )
            for key in "abc"
        ]
    assert len({future.result()["revision"] for future in added}) == 3
    assert imported.result()["added"] == 1
    assert daemon.result().rest("stats")["totalRevisions"] == 4


def test_when_owners_are_killed_each_write_in_flight_is_applied_once(workspace):
    owner = Agent(workspace)
    owner.call("add_document", **LOG, content_md="start\n")
    agents = [Agent(workspace) for _ in range(3)]
    sent, is_over = ["start"], threading.Event()
    progress = threading.Semaphore(0)

    def keep_appending(agent, name):
        for number in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
            agent.append(f"{name}{number}")
            sent.append(f"{name}{number}")
            progress.release()

    def kill_among_writes(process):
        while progress.acquire(blocking=False):
            pass
        assert all(progress.acquire(timeout=TIMEOUT) for _ in range(20))
        process.kill()

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(keep_appending, *pair) for pair in zip(agents, "abc", strict=True)]
        try:
            kill_among_writes(owner.process)
            for _ in range(2):
                kill_among_writes(workspace.serve().process)
        finally:
            is_over.set()
    for writer in writers:
        writer.result()
    assert sorted(agents[0].lines()) == sorted(sent)
    workspace.close()
    assert_consistent(workspace.folder / "mddb.db")


def test_a_daemon_takes_over_from_a_stdio_server_and_hands_back(workspace):
    agent = Agent(workspace)
    agent.call("add_document", **LOG, content_md="one\n")
    daemon = workspace.serve(MDDB_FTS_DEFAULT_LANG="de")
    assert agent.call("add_document", collection="notes", key="b", content_md="")["lang"] == "de"
    assert daemon.stop() == 0
    assert agent.call("add_document", collection="notes", key="c", content_md="")["lang"] == "en"
    assert agent.lines() == ["one"]


def test_two_windows_of_one_program_have_a_proposal_each_and_a_restart_keeps_it(workspace):
    first, second = (Agent(workspace, "--mcp-mode", "propose") for _ in range(2))
    first.append("first")
    second.append("second")
    assert (first.lines(), second.lines()) == (["first"], ["second"])
    first.process.kill()
    first.process.wait(TIMEOUT)
    assert Agent(workspace, "--mcp-mode", "propose").lines() == ["first"]
    configuration = workspace.json("connect", "cursor", MDDB_MCP_MODE="propose")["text"]
    assert '"--mcp-mode","propose"' in "".join(configuration.split())


def test_stdio_speaks_utf_8_whatever_the_locale(workspace):
    latin = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    agent = Agent(workspace, **latin, PYTHONIOENCODING="latin-1")
    agent.call("add_document", **LOG, content_md="żółw 蜂 🐝")
    assert agent.lines() == ["żółw 蜂 🐝"]
