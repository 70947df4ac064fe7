import stat
import subprocess
from contextlib import ExitStack
from pathlib import Path

from mddbd.http.listeners import bind_unix_socket
from tests.support import wire

SOCKETS = {"MDDB_HTTP_ADDR": "unix:rest.sock", "MDDB_MCP_ADDR": "unix:mcp.sock"}


def ask(workspace, name, path, *more):
    command = ["curl", "-sf", "--noproxy", "*", "--unix-socket", name, f"http://localhost{path}"]
    return subprocess.check_output([*command, *more], cwd=workspace.folder, text=True)


def test_both_ports_may_be_private_sockets_that_are_removed_at_shutdown(workspace, shell_tools):
    daemon = workspace.serve(**SOCKETS, MDDB_RATE_LIMIT_ENABLED="true")
    assert '"addr":"unix:rest.sock"' in ask(workspace, "rest.sock", "/v1/config")
    ping = wire.as_bytes(wire.request("ping"))
    assert '"result"' in ask(workspace, "mcp.sock", "/mcp", "-d", ping)
    for name in ("rest.sock", "mcp.sock"):
        assert stat.S_IMODE((workspace.folder / name).stat().st_mode) == 0o600
    assert (daemon.stop(), daemon.log.read_text()) == (0, "")
    assert list(workspace.folder.glob("*.sock")) == []


def test_a_live_socket_is_kept_and_a_stale_one_replaced(workspace, shell_tools):
    first = workspace.serve(**SOCKETS)
    second = workspace.run(**SOCKETS)
    assert (second.returncode, b"rest.sock: Address already in use" in second.stderr) == (1, True)
    assert "healthy" in ask(workspace, "rest.sock", "/health")
    first.process.kill()
    first.process.wait()
    workspace.serve(**SOCKETS)
    assert "healthy" in ask(workspace, "rest.sock", "/health")


def test_another_kind_of_file_is_never_replaced(workspace):
    workspace.write({"rest.sock": "precious"})
    finished = workspace.run(**SOCKETS)
    assert (finished.returncode, b"not a socket" in finished.stderr) == (1, True)
    assert (workspace.folder / "rest.sock").read_text() == "precious"


def test_a_successors_socket_is_left_alone(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)
    path = Path("rest.sock")
    with ExitStack() as successor:
        with bind_unix_socket(path) as listener:
            listener.close()
            successor.enter_context(bind_unix_socket(path))
        assert path.is_socket()


def test_the_databases_own_socket_is_refused(workspace):
    assert b"the database's own socket" in workspace.run(MDDB_ADDR="unix:mddb.db.sock").stderr
