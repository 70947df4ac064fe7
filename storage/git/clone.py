"""mddbd's own bare clone of a remote: fetching, pushing and asking about its history."""

import asyncio
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from storage.db.files import make_private_folder
from storage.git.objects import NO_COMMIT, SHA1_LENGTH
from storage.git.program import Git, GitError, RepositoryTooLarge
from storage.git.remotes import Credential, Remote

_LISTING_TIMEOUT_SECONDS = 30
_SIZE_CHECK_SECONDS = 0.25
_PROTOCOLS = "file:git:http:https:ssh"
_BRANCHES, _TAGS = "refs/heads/", "refs/tags/"
_USUAL_DEFAULTS = ("refs/heads/main", "refs/heads/master")
_LEFTOVERS = ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*", "fast_import_crash_*")
"""The files that a killed git command leaves in a repository."""
_CONFIG = {"core.fsync": "committed", "core.bigFileThreshold": "16m"}
"""Git streams a file over that threshold, and holds a smaller one in memory."""
_LOCAL_REFS = ("refs/mddbd/upstream", "refs/mddbd/push-branch")

# The secrets are in the environment, which unlike the arguments no other user can read.
_CREDENTIAL_HELPER = (
    '!f() { test "$1" != get || '
    'printf "username=%s\\npassword=%s\\n" "$MDDBD_USERNAME" "$MDDBD_PASSWORD"; }; f'
)


class Fetched(NamedTuple):
    """The state of the remote."""

    ref: str
    """The full name of the branch or tag that is followed."""
    upstream: str
    """The commit of that ref, or `NO_COMMIT` if the repository is empty."""
    push_branch: str | None
    """The commit of the push branch, if it is another branch and exists."""

    @property
    def is_tag(self) -> bool:
        return self.ref.startswith(_TAGS)


class Clone:
    """A bare repository in `top/.git`. The checkout is beside it, where git never looks."""

    def __init__(self, top: Path, remote: Remote, timeout: float, max_bytes: int) -> None:
        git_dir = top / ".git"
        self.git = Git(git_dir, timeout, _CONFIG, {"GIT_DIR": str(git_dir)})
        self.credential: Credential | None = None
        self._remote = remote
        self._max_bytes = max_bytes
        self._id_length: int | None = None
        """The length of an object ID, once the repository has been initialized."""
        self._last_fetch: tuple[dict[str, str], Fetched] | None = None
        self._oversized_refs: dict[str, str] | None = None
        """The refs that did not fit in an empty clone, and so are not fetched again."""

    async def fetch(self) -> Fetched:
        """Bring the clone up to date. If nothing has changed, only the remote's refs are listed.

        A clone that outgrows its limit is deleted, and `RepositoryTooLarge` is raised.
        """
        await asyncio.to_thread(make_private_folder, self.git.directory)
        refs = await self._list_refs()
        if self._last_fetch and self._last_fetch[0] == refs:
            return self._last_fetch[1]
        if refs == self._oversized_refs:
            raise RepositoryTooLarge("history", self._max_bytes)
        # An older clone may hold commits that upstream has dropped, so a new one may still fit.
        is_new = not await asyncio.to_thread((self.git.directory / "HEAD").exists)
        await self._open(len(next(iter(refs.values()), "")) or SHA1_LENGTH)
        try:
            self._last_fetch = refs, await self._fetch_refs(refs)
        except RepositoryTooLarge:
            self._oversized_refs = refs if is_new else None
            await self._discard()
            raise
        return self._last_fetch[1]

    async def push(self, commit: str, fetched: Fetched) -> None:
        """Fast-forward the remote's branch. Nothing here ever forces a push."""
        branch = self._remote.push_branch
        if fetched.is_tag and not branch:
            raise GitError(
                f"{self._remote.ref!r} is a tag, so name a branch with --git-push-branch"
            )
        await self._run_remote(
            self.git.timeout,
            *("push", "--quiet", "--no-verify", "--no-follow-tags", "--no-signed"),
            *("--recurse-submodules=no", "--", self._remote.url),
            f"{commit}:{_BRANCHES + branch if branch else fetched.ref}",
        )

    async def find_merge_base(self, one: str, other: str) -> str | None:
        """Return the best common ancestor, or None if there is none or a commit is unknown."""
        with suppress(GitError):
            return await self.git.text("merge-base", one, other)
        return None

    async def discard_if_corrupt(self) -> bool:
        """Delete the repository if it fails git's check, and return whether it did."""
        if not self._id_length:
            return False
        try:
            await self.git.run("fsck", "--connectivity-only", "--no-dangling", "--no-progress")
        except GitError:
            await self._discard()
        return not self._id_length

    async def _fetch_refs(self, refs: dict[str, str]) -> Fetched:
        if not refs:
            return Fetched(await self._name_first_branch(), NO_COMMIT, None)
        pairs = list(zip(refs, _LOCAL_REFS, strict=False))
        await self._download(
            *("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head"),
            "--no-auto-gc",  # Repacking copies the objects, which must not count against the limit.
            *("--", self._remote.url, *(f"+{name}:{local}" for name, local in pairs)),
        )
        with suppress(GitError):
            await self.git.run("gc", "--auto", "--quiet")
        peeled = (f"{local}^{{commit}}" for _, local in pairs)
        upstream, *others = (await self.git.text("rev-parse", *peeled)).split()
        return Fetched(pairs[0][0], upstream, next(iter(others), None))

    async def _download(self, *arguments: str) -> None:
        """Run a command that adds to the clone, and stop it at the limit. Git has none itself."""
        command = asyncio.create_task(self._run_remote(self.git.timeout, *arguments))
        try:
            is_done = False
            while not is_done:
                is_done = bool((await asyncio.wait([command], timeout=_SIZE_CHECK_SECONDS))[0])
                if await asyncio.to_thread(_measure_folder, self.git.directory) > self._max_bytes:
                    raise RepositoryTooLarge("history", self._max_bytes)
            await command
        finally:
            command.cancel()
            await asyncio.gather(command, return_exceptions=True)

    async def _list_refs(self) -> dict[str, str]:
        """Return the ID of the ref that is followed, and then that of any push branch, by name.

        An empty repository has neither.
        """
        _, ref, _, push_branch = self._remote
        names = [_BRANCHES + ref, _TAGS + ref] if ref else ["HEAD"]
        if ref.startswith((_BRANCHES, _TAGS)):
            names = [ref]
        others = [_BRANCHES + push_branch] if push_branch else []
        ids, targets = await self._ls_remote(*names, *others)
        if not (found := next(filter(ids.get, names), None)):
            ids, _ = await self._ls_remote(f"{_BRANCHES}*")
            if not (ids or push_branch or ref.startswith(_TAGS)):
                return {}
            if ref:
                raise GitError(f"the repository has no branch or tag {ref!r}")
            found = _guess_default_branch([name for name in ids if name not in others])
        return {targets.get(found, found): ids[found]} | {
            name: ids[name] for name in others if name in ids
        }

    async def _ls_remote(self, *patterns: str) -> tuple[dict[str, str], dict[str, str]]:
        """Return the IDs of the matching refs, and the targets of the symbolic ones."""
        output = await self._run_remote(
            min(self.git.timeout, _LISTING_TIMEOUT_SECONDS),
            *("ls-remote", "--symref", "--", self._remote.url, *patterns),
        )
        ids, targets = {}, {}
        for line in output.splitlines():
            value, _, name = line.partition("\t")
            if value.startswith("ref: "):
                targets[name] = value.removeprefix("ref: ")
            else:
                ids[name] = value
        return ids, targets

    async def _name_first_branch(self) -> str:
        """Return the branch to create in an empty repository. Only cloning reveals its `HEAD`."""
        if self._remote.ref:
            return _BRANCHES + self._remote.ref.removeprefix(_BRANCHES)
        with tempfile.TemporaryDirectory(dir=self.git.directory) as probe:
            await self._download("clone", "--bare", "--template=", "--", self._remote.url, probe)
            git = replace(self.git, environment={"GIT_DIR": probe})
            return await git.text("symbolic-ref", "HEAD")

    async def _open(self, id_length: int) -> None:
        git_dir = self.git.directory

        def remove_leftovers() -> None:
            for path in [path for pattern in _LEFTOVERS for path in git_dir.glob(pattern)]:
                path.unlink(missing_ok=True)

        if self._id_length == id_length:
            return
        await asyncio.to_thread(remove_leftovers)
        algorithm = "sha1" if id_length == SHA1_LENGTH else "sha256"
        init = ("init", "--bare", "--template=", f"--object-format={algorithm}")
        try:
            await self.git.run(*init)
        except GitError:  # The repository is damaged, or has the other object format.
            await self._discard()
            await asyncio.to_thread(make_private_folder, git_dir)
            await self.git.run(*init)
        # Only the repository's own rules apply, so that every replica serves the same files.
        await self.git.run("config", "core.excludesFile", "")
        self._id_length = id_length

    async def _discard(self) -> None:
        self._id_length = self._last_fetch = None
        await asyncio.to_thread(shutil.rmtree, self.git.directory, ignore_errors=True)

    async def _run_remote(self, seconds: float, *arguments: str) -> str:
        config = {**self.git.config, "http.lowSpeedLimit": "1", "http.lowSpeedTime": "60"}
        environment = {**self.git.environment, "GIT_ALLOW_PROTOCOL": _PROTOCOLS}
        secret = ""
        if credential := self.credential:
            scheme, host, *_ = urlsplit(self._remote.url)
            # The empty value removes the user's helpers, which would store the credential.
            config["credential.helper"] = ""
            config[f"credential.{scheme}://{host}.helper"] = _CREDENTIAL_HELPER
            environment["MDDBD_USERNAME"] = credential.username
            environment["MDDBD_PASSWORD"] = credential.password
            secret = credential.password or credential.username
        try:
            git = replace(self.git, timeout=seconds, config=config, environment=environment)
            return await git.text(*arguments)
        except GitError as error:
            raise GitError(str(error).replace(secret, "***") if secret else str(error)) from None


def _measure_folder(folder: Path) -> int:
    """Return the total size of the files under a folder, which git may be changing."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_size
    return total


def _guess_default_branch(branches: list[str]) -> str:
    """Choose the branch to follow when the remote's `HEAD` names one that was never pushed."""
    if len(branches) == 1:
        return branches[0]
    if usual := next(filter(branches.__contains__, _USUAL_DEFAULTS), None):
        return usual
    raise GitError("the repository has no default branch: push one, or name one as URL#BRANCH")
