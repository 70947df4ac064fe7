"""Real git repositories, on disk and over HTTP on loopback."""

import base64
import os
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.folders import write

GUIDE = "# Guide\n\n## Install\n\nRun the installer.\n\n## Tides\n\nThe estuary floods.\n"
FIRST_DATE = 1_600_000_000


def git(folder, *arguments, stdin=None, **variables):
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ("-c", "user.name=upstream", "-c", "user.email=upstream@example.test")
    finished = subprocess.run(
        ["git", "-C", folder, *identity, *arguments],
        env=os.environ | isolated | variables,
        input=stdin,
        capture_output=True,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.decode()


def commit(work, files, message="Change", author="upstream", at=FIRST_DATE):
    """Commit files in a work tree, and return the hash. None deletes a file."""
    write(work, {name: text for name, text in files.items() if text is not None})
    for name in (name for name, text in files.items() if text is None):
        (work / name).unlink()
    git(work, "add", "--all", "--force")
    who = f"--author={author} <{author}@example.test>"
    dates = {"GIT_AUTHOR_DATE": f"@{at - 3600} +0000", "GIT_COMMITTER_DATE": f"@{at} +0000"}
    git(work, "commit", "--quiet", "--allow-empty", who, "-m", message, **dates)
    return git(work, "rev-parse", "HEAD").strip()


class Upstream:
    """A bare repository, and the work tree of someone who pushes to it."""

    def __init__(self, folder, *init_options):
        self.bare, self.work = folder / "remote.git", folder / "work"
        for path, options in ((self.bare, ["--bare"]), (self.work, [])):
            path.mkdir(parents=True)
            git(path, "init", "--template=", "--initial-branch=main", *options, *init_options)

    def pull(self):
        git(self.work, "pull", "--quiet", "--ff-only", self.bare, "main")

    def push(self, files, message="Change", **details):
        made = commit(self.work, files, message, **details)
        git(self.work, "push", "--quiet", self.bare, "HEAD:refs/heads/main")
        return made

    def read(self, path, ref="main"):
        return git(self.bare, "show", f"{ref}:{path}")

    def paths(self, ref="main"):
        return git(self.bare, "ls-tree", "-r", "-z", "--name-only", ref).split("\0")[:-1]

    def log(self, placeholders="%s", ref="main"):
        return git(self.bare, "log", "-z", f"--format={placeholders}", ref).split("\0")[:-1]

    def set_hook(self, name, script):
        write(self.bare, {f"hooks/{name}": f"#!/bin/sh\n{script}\n"})
        (self.bare / "hooks" / name).chmod(0o755)


@dataclass
class GitServer:
    host: str = ""
    is_down: bool = False
    drops_push_responses: bool = False
    requests: list = field(default_factory=list)


@contextmanager
def serving_git(root, credential=None):
    """Serve the repositories under `root` with `git http-backend`."""
    state = GitServer()
    expected = credential and f"Basic {base64.b64encode(credential.encode()).decode()}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.requests.append(self.path)
            if state.is_down:
                return self.respond(503)
            if expected and self.headers.get("Authorization") != expected:
                return self.respond(401, [b'WWW-Authenticate: Basic realm="git"'])
            path, _, query = self.path.partition("?")
            variables = {
                "GIT_PROJECT_ROOT": str(root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "REQUEST_METHOD": self.command,
                "REMOTE_USER": "tester",
                "PATH_INFO": path,
                "QUERY_STRING": query,
            }
            output = subprocess.run(
                ["git", "http-backend"], env=os.environ | variables, input=body, capture_output=True
            ).stdout
            if state.drops_push_responses and path.endswith("git-receive-pack"):
                state.is_down = True
                return self.respond(502)
            head, _, content = output.partition(b"\r\n\r\n")
            status = int(head[8:11]) if head.startswith(b"Status: ") else 200
            return self.respond(status, head.split(b"\r\n"), content)

        do_POST = do_GET  # noqa: N815

        def respond(self, status, headers=(), content=b""):
            self.send_response(status)
            for header in headers:
                self.send_header(*header.decode().split(": ", 1))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
