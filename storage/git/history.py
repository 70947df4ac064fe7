"""Find the last commit that touched each of many files, in one walk of the history."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from storage.git.objects import pathspec
from storage.git.program import Git, read_fields

_MAX_AUTHOR_LENGTH = 200
_MAX_MESSAGE_LENGTH = 2000
_MAX_TIME = 253_402_300_799
"""The end of the year 9999. A commit can claim any date."""

# Each option overrides a setting that would change the output or run a program.
_LOG = (
    *("log", "-z", "--raw", "-c", "--root", "--no-abbrev", "--no-renames", "--no-relative"),
    *("--no-follow", "--no-show-signature", "--no-notes", "--no-color", "--no-ext-diff"),
    *("--encoding=UTF-8", "--ignore-missing", "--format=%H %ct %aN%n%B"),
)


class GitCommit(NamedTuple):
    hash: str
    author: str
    at: int
    """The committer date, as a Unix time."""
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


async def find_last_commits(
    git: Git, revisions: Sequence[str], prefix: str, wanted: Mapping[str, str | None]
) -> dict[str, GitCommit]:
    """Return the newest commit that gave each path that blob, or that deleted it for None.

    The paths are relative to `prefix`, and are returned newest first. The walk ends as soon as all
    are found. Comparing blobs skips a change that a later merge discarded. `git` must run at the
    top of its repository.
    """
    found: dict[str, GitCommit] = {}
    if not wanted:
        return found
    commit, blob = None, None
    async with git.stream(*_LOG, *revisions, "--", *pathspec(prefix)) as output:
        async for fields in read_fields(output):
            for field in fields:
                if commit and blob is not None:
                    path = os.fsdecode(field).removeprefix(prefix)
                    if path in wanted and wanted[path] == (blob if blob.strip("0") else None):
                        found.setdefault(path, commit)
                    blob = None
                elif (line := field.lstrip(b"\n")).startswith(b":"):
                    blob = line.split()[-2].decode()
                elif line:
                    commit = _parse_commit(line)
            if len(found) == len(wanted):
                break
    return found


def _parse_commit(field: bytes) -> GitCommit:
    header, _, message = field.decode(errors="replace").partition("\n")
    commit_hash, at, author = [*header.split(" ", 2), "", ""][:3]
    return GitCommit(
        commit_hash,
        author[:_MAX_AUTHOR_LENGTH] or "unknown",
        min(max(int(at[:20]), 1), _MAX_TIME) if at.isdecimal() else 1,
        message.strip()[:_MAX_MESSAGE_LENGTH],
    )
