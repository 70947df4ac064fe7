"""Find the git commits that a folder's files came from."""

import asyncio
import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from storage.errors import Failure
from storage.files import content_digest
from storage.folders import gitignore
from storage.folders.git_config import GIT_NAME
from storage.folders.scan import FileTree
from storage.git import objects
from storage.git.history import GitCommit, find_last_commits
from storage.git.program import Git, GitError

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 120


class CommittedFile(NamedTuple):
    """The last commit that touched a file."""

    commit: GitCommit
    digest: bytes | None
    """The digest of the file as that commit left it. None if the commit deleted it."""


class CommitFinder:
    """Attributes files to commits. A file that differs from the head has no commit."""

    def __init__(self, tree: FileTree) -> None:
        self._tree = tree
        self._git: Git | None = None
        self._prefix = ""
        self._head: str | None = None
        self._previous_head: str | None = None
        self._blobs: dict[str, str] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._blobs

    async def set_head(self, git: Git, prefix: str, head: str, previous: str | None) -> None:
        """Set the commit that the files should match. Deletions are looked for after `previous`."""
        if head != self._head:
            tree = await objects.list_tree(git, head, prefix)
            self._blobs = {path.removeprefix(prefix): entry.id for path, entry in tree.items()}
            self._git, self._prefix, self._head, self._previous_head = git, prefix, head, previous

    async def find(
        self, changed: Iterable[str], removed: Iterable[str]
    ) -> dict[str, CommittedFile]:
        """Return the commits of those files that have one, oldest first."""
        if not (self._git and self._head):
            return {}
        git, head, previous = self._git, self._head, self._previous_head
        digests = await asyncio.to_thread(self._find_unmodified, changed)
        deleted = dict.fromkeys(key for key in removed if previous and key not in self._blobs)
        blobs = {key: self._blobs[key] for key in digests}
        found = await find_last_commits(git, [head, f"^{previous}"], self._prefix, deleted)
        found |= await find_last_commits(git, [head], self._prefix, blobs)
        return {key: CommittedFile(found[key], digests.get(key)) for key in reversed(found)}

    def _find_unmodified(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the digests of the files that equal their blobs. No filter is run to tell."""
        digests = {}
        for key in filter(self._blobs.__contains__, keys):
            try:
                content, blob = self._tree.read_bytes(key), self._blobs[key]
            except Failure:
                continue
            forms = {content, content.replace(b"\r\n", b"\n")}  # Git may convert line ends.
            if any(objects.blob_id(form, len(blob)) == blob for form in forms):
                digests[key] = content_digest(content)
        return digests


class WorkTreeCommitFinder(CommitFinder):
    """Follows the `HEAD` of the user's repository that a watched folder is in, and only reads it.

    If git is missing or refuses the repository, the files are synced without commits.
    """

    def __init__(self, tree: FileTree) -> None:
        super().__init__(tree)
        self.sources: dict[Path, str] = {}
        """The signatures of the files that change when `HEAD` does."""
        self._last_error = ""

    async def refresh(self) -> bool:
        """Read `HEAD` again, and return whether it has moved."""
        root, old = self._tree.root, self._head
        git = Git(root, _TIMEOUT_SECONDS)
        try:
            if await asyncio.to_thread(_is_in_repository, root):
                self.sources = {}
                located = await git.text(
                    *("rev-parse", "--show-toplevel", "--absolute-git-dir", "--show-prefix")
                )
                top, git_dir, prefix = located.split("\n", 2)
                paths = (Path(git_dir, "HEAD"), Path(git_dir, "logs/HEAD"))
                self.sources = await asyncio.to_thread(gitignore.read_signatures, paths)
                if head := await git.text("rev-list", "-1", "--ignore-missing", "HEAD", "--"):
                    await self.set_head(replace(git, directory=Path(top)), prefix, head, old)
        except GitError as error:
            self._report(error)
        return self._head != old

    async def find(
        self, changed: Iterable[str], removed: Iterable[str]
    ) -> dict[str, CommittedFile]:
        try:
            return await super().find(changed, removed)
        except GitError as error:
            self._report(error)
            return {}

    def _report(self, error: GitError) -> None:
        if self._last_error != str(error):
            self._last_error = str(error)
            logger.info("the commits of %a are not shown: %s", str(self._tree.root), error)


def _is_in_repository(folder: Path) -> bool:
    return any(os.path.lexists(top / GIT_NAME) for top in (folder, *folder.parents))
