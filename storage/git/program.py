"""Run the `git` program: with the user's credentials and a timeout, and with no prompt or hook."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from storage.errors import Unavailable

_MAX_OUTPUT_BYTES = 256 * 2**20
_MAX_ERROR_BYTES = 4096
_MAX_MESSAGE_LENGTH = 400
_CHUNK_BYTES = 2**16
_STOP_SECONDS = 1

_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_ASKPASS": "",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "LC_ALL": "C",
}
_WITHHELD_VARIABLES = (
    "MDDB_",
    *("GIT_TRACE", "GIT_CURL_VERBOSE"),  # They would print credentials.
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
)
"""The prefixes of the variables that git does not inherit. A hook that starts mddbd sets some."""
_CONFIG = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "gc.autoDetach": "false"}


class GitError(Unavailable):
    """Git is not installed, failed or timed out."""


class RepositoryTooLarge(GitError):
    """A clone or a checkout would exceed its limit on disk."""

    def __init__(self, part: str, limit: int) -> None:
        super().__init__(
            f"the repository's {part} would take more than {limit:,} bytes (MDDB_GIT_MAX_BYTES)"
        )


@dataclass(frozen=True, slots=True)
class Git:
    """The `git` program in one directory. It can reach no remote unless `environment` allows it."""

    directory: Path
    timeout: float
    config: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)

    async def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run a command, and return its output."""
        output = bytearray()
        async with self.stream(*arguments, stdin=stdin) as stdout:
            while chunk := await stdout.read(_CHUNK_BYTES):
                output += chunk
                if len(output) > _MAX_OUTPUT_BYTES:
                    raise GitError(f"git {arguments[0]} printed over {_MAX_OUTPUT_BYTES:,} bytes")
        return bytes(output)

    async def text(self, *arguments: str) -> str:
        """Run a command, and return its output without the final line end."""
        return os.fsdecode(await self.run(*arguments)).removesuffix("\n")

    @asynccontextmanager
    async def stream(
        self, *arguments: str, stdin: bytes = b""
    ) -> AsyncIterator[asyncio.StreamReader]:
        """Yield a command's output. Leaving the block before the output ends stops the command."""
        process = await self._start(arguments)
        assert process.stdin
        assert process.stdout
        assert process.stderr
        errors = asyncio.create_task(_read_tail(process.stderr))
        try:
            async with asyncio.timeout(self.timeout):
                process.stdin.write(stdin)
                process.stdin.close()
                yield process.stdout
                if process.stdout.at_eof() and await process.wait():
                    raise GitError(f"git {arguments[0]} failed: {_summarize(await errors)}")
        except TimeoutError:
            raise GitError(f"git {arguments[0]} timed out after {self.timeout:g} s") from None
        except asyncio.IncompleteReadError:
            raise GitError(f"git {arguments[0]} failed: {_summarize(await errors)}") from None
        finally:
            errors.cancel()
            if process.returncode is None:
                await _stop(process)

    async def _start(self, arguments: tuple[str, ...]) -> asyncio.subprocess.Process:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_WITHHELD_VARIABLES)
        }
        config = {**_CONFIG, **self.config}
        try:
            return await asyncio.create_subprocess_exec(
                "git",
                *("-C", self.directory),
                *(word for name in config for word in ("-c", f"{name}={config[name]}")),
                *arguments,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env={**inherited, **_ENVIRONMENT, **self.environment},
                start_new_session=True,  # Without a terminal, ssh cannot prompt either.
            )
        except OSError as error:
            raise GitError(
                f"the git program cannot be run ({error.strerror}): install it"
            ) from None


async def read_fields(stream: asyncio.StreamReader) -> AsyncIterator[list[bytes]]:
    """Yield the NUL-terminated fields of an output in batches, each cut to a bounded length."""
    rest = b""
    while chunk := await stream.read(_CHUNK_BYTES):
        *fields, rest = (rest[:_CHUNK_BYTES] + chunk).split(b"\0")
        yield fields


async def _stop(process: asyncio.subprocess.Process) -> None:
    """End a command and its children. `SIGTERM` comes first, so that git removes its lock files."""
    assert process.stdout
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                await process.stdout.read()
                await process.wait()
                return


async def _read_tail(stream: asyncio.StreamReader) -> bytes:
    tail = b""
    while chunk := await stream.read(_CHUNK_BYTES):
        tail = (tail + chunk)[-_MAX_ERROR_BYTES:]
    return tail


def _summarize(stderr: bytes) -> str:
    """Reduce git's messages, which may quote a server, to one line of printable text."""
    lines = stderr.decode(errors="replace").splitlines()
    words = " ".join(line for line in lines if not line.startswith("hint:")).split()
    return "".join(filter(str.isprintable, " ".join(words)))[:_MAX_MESSAGE_LENGTH]
