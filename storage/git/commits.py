"""Build commits on the tip with `git fast-import`, merging each change with what upstream has.

Upstream wins a conflict: its file stays, and our text is committed beside it as a conflict copy.
If we deleted the file, the copy is a note that says so.
"""

import asyncio
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from storage.documents import conflict_copy_key
from storage.files import Encoding, Undecodable, decode_with_encoding
from storage.git import objects
from storage.git.objects import FILE_MODE, NO_COMMIT, SHA1_LENGTH, Entry, Tree
from storage.git.outbox import FileChange, PendingChangeSet
from storage.git.program import Git, GitError
from storage.markdown.merge import merge_text

_TRAILER = "Mddbd-Change-Set"
_TOKEN = re.compile(rf"^\W*{_TRAILER}: (\w+)", re.M)
_OUTGOING_REF = "refs/mddbd/outgoing"
_DEFAULT_COMMITTER = "mddbd <mddbd@mddbd.invalid>"
_EMAIL = re.compile(r"[\w.+-]+@[\w.-]+")
_MAX_SUBJECT_LENGTH = 200
_MESSAGE_SYNTAX = re.compile(r"^(?=[\w-]+ ?:|---|.* >8 )", re.M)
"""The start of a line that git could take for a trailer, or for the end of the message."""
_DELETION_NOTE = (
    b"# Conflict\n\nThe document that this copy is named after was deleted through mddbd while it "
    b"was changed in the repository, so it was kept. Delete it again or keep it, and then delete "
    b"this copy.\n"
)


class _TreeEditor:
    """A tree that is edited in memory, and the `fast-import` commands that repeat the edits."""

    def __init__(self, tree: Tree, blobs: Mapping[str, bytes], id_length: int) -> None:
        self.tree = dict(tree)
        self._blobs = dict(blobs)
        self._id_length = id_length
        self._folders = Counter(folder for path in tree for folder in _folders_of(path))
        self._edited: dict[str, Entry | None] = {}
        """What each path held before its first edit since `take_commands`."""
        self._new_ids: set[str] = set()

    def apply(self, change: FileChange) -> None:
        """Apply a change whose keys are paths, by three-way merge."""
        position, old_path, path, base, text = change
        theirs = self.tree.get(old_path) if old_path else None
        if path is None:
            if old_path and theirs and self._decode(theirs)[0] == _without_bom(base or b""):
                self.set(old_path, None)
            elif old_path and theirs:
                self.keep_copy(old_path, self._add_blob(_DELETION_NOTE), position)
        elif text is None:
            if old_path and theirs and self.is_free(path):
                self.set(old_path, None)
                self.set(path, theirs)
        elif old_path and theirs:
            merged = self._merge(base or b"", text, theirs)
            if path != old_path and self.is_free(path):
                self.set(old_path, None)
                self.set(path, merged or theirs)
            elif path == old_path and merged:
                self.set(path, merged)
            else:
                merged = None
            if not merged:
                self.keep_copy(path, self._add_blob(text), position)
        elif path != old_path and self.is_free(path):
            self.set(path, self._add_blob(text))
        elif not (path in self.tree and self._decode(self.tree[path])[0] == _without_bom(text)):
            self.keep_copy(path, self._add_blob(text), position)

    def merge_entry(self, path: str, base: Entry | None, ours: Entry | None, number: int) -> None:
        """Apply what another commit did to a path since the merge base."""
        theirs = self.tree.get(path)
        if theirs == base and (theirs or self.is_free(path)):
            self.set(path, ours)
        elif ours and ours != theirs:
            base_text, text = base and self._decode(base)[0], self._decode(ours)[0]
            if theirs and base_text and text and (merged := self._merge(base_text, text, theirs)):
                self.set(path, merged)
            else:
                self.keep_copy(path, ours, number)
        elif theirs and not ours and self._decode(theirs)[0] is not None:
            self.keep_copy(path, self._add_blob(_DELETION_NOTE), number)

    def keep_copy(self, path: str, entry: Entry, number: int) -> None:
        """Add a conflict copy, in the nearest folder that upstream has not made a file."""
        *folders, name = path.split("/")
        while not self.tree.keys().isdisjoint(_folders_of("/".join([*folders, name]))):
            folders.pop()
        while not self.is_free(copy := conflict_copy_key("/".join([*folders, name]), number)):
            if self.tree.get(copy) == entry:
                return
            number += 1
        self.set(copy, entry)

    def is_free(self, path: str) -> bool:
        is_taken = path in self.tree or self._folders[path] > 0
        return not is_taken and self.tree.keys().isdisjoint(_folders_of(path))

    def set(self, path: str, entry: Entry | None) -> None:
        old = self.tree.pop(path, None)
        self._edited.setdefault(path, old)
        for folder in _folders_of(path):
            self._folders[folder] += bool(entry) - bool(old)
        if entry:
            self.tree[path] = entry

    def take_commands(self) -> bytes:
        """Return the commands for the edits since the last call. They are empty if none differs."""
        edited = [path for path, old in self._edited.items() if self.tree.get(path) != old]
        self._edited = {}
        commands = [b"D %s\n" % _quote(path) for path in edited if path not in self.tree]
        for path in filter(self.tree.__contains__, edited):
            mode, blob = self.tree[path]
            source = "inline" if blob in self._new_ids else blob
            commands.append(b"M %s %s %s\n" % (mode.encode(), source.encode(), _quote(path)))
            if blob in self._new_ids:
                commands.append(_data(self._blobs[blob]))
        return b"".join(commands)

    def _merge(self, base: bytes, ours: bytes, theirs: Entry) -> Entry | None:
        """Return the merged file, in upstream's encoding and mode, or None for a conflict."""
        their_text, encoding = self._decode(theirs)
        if their_text is None or (merged := merge_text(base, ours, their_text).text) is None:
            return None
        return self._add_blob(encoding.encode(merged.decode()))._replace(mode=theirs.mode)

    def _decode(self, entry: Entry) -> tuple[bytes | None, Encoding]:
        """Return a file's text in UTF-8, or None if it is not a text or is too large."""
        if entry.is_file and entry.id in self._blobs:
            with suppress(Undecodable):
                text, encoding = decode_with_encoding(self._blobs[entry.id])
                return text.encode(), encoding
        return None, Encoding()

    def _add_blob(self, content: bytes) -> Entry:
        blob = objects.blob_id(content, self._id_length)
        self._blobs[blob] = content
        self._new_ids.add(blob)
        return Entry(FILE_MODE, blob)


class CommitBuilder:
    """Makes commits in a clone. Keys are paths under `prefix`."""

    def __init__(self, git: Git, prefix: str, max_text_bytes: int) -> None:
        self._git = git
        self._prefix = prefix
        self._max_text_bytes = max_text_bytes

    async def find_tokens(self, tip: str, since: str | None) -> set[str]:
        """Return the tokens of the change sets committed after `since`, or ever if unknown."""
        if tip == NO_COMMIT:
            return set()
        messages = await self._git.text(
            *("rev-list", "--ignore-missing", "--format=%B", "--fixed-strings"),
            *(f"--grep={_TRAILER}: ", tip, *([f"^{since}"] if since else []), "--"),
        )
        return set(_TOKEN.findall(messages))

    async def find_dropped_texts(self, old: str, new: str) -> dict[str, bytes]:
        """Return the files that our commits wrote and rewritten history has lost, as at `old`.

        A commit that was rebased or squashed with its message is not lost. Nor is a file that has
        the same content at `new`.
        """
        kept = await self.find_tokens(new, old)
        listing = await self._git.text(
            *("rev-list", "--ignore-missing", "--no-commit-header"),
            f"--format=%H %(trailers:key={_TRAILER},valueonly,separator=%x20)",
            *(old, f"^{new}", "--"),
        )
        commits = [words for words in map(str.split, listing.splitlines()) if words[1:]]
        if not (dropped := [commit for commit, *tokens in commits if kept.isdisjoint(tokens)]):
            return {}
        written = await self._git.run(
            *("diff-tree", "--stdin", "-r", "-z", "--root", "--no-commit-id", "--name-only"),
            stdin=objects.batch_input(dropped),
        )
        before, after = [await objects.list_tree(self._git, at, self._prefix) for at in (old, new)]
        lost = {
            path.removeprefix(self._prefix): before[path].id
            for path in before.keys() & os.fsdecode(written).split("\0")
            if before[path].is_file and before[path] != after.get(path)
        }
        blobs = await objects.read_blobs(self._git, lost.values(), self._max_text_bytes)
        return {key: blobs[blob] for key, blob in lost.items() if blob in blobs}

    async def commit(
        self, tip: str, change_sets: Sequence[PendingChangeSet], synced: str | None
    ) -> str:
        """Make one commit for each change set that changes a file, and return the new tip.

        An edit follows its file if upstream has renamed that since the commit `synced`.
        """
        tree = await objects.list_tree(self._git, tip)
        changes = [change for change_set in change_sets for change in change_set.changes]
        edited = {self._prefix + change.old_key for change in changes if change.old_key}
        renames = await self._find_renames(synced, tip) if synced and edited - tree.keys() else {}
        paths = {
            self._prefix + key
            for change in changes
            for key in (change.old_key, change.key)
            if key and (change.base is not None or change.text is not None)
        }
        paths |= {renames[path] for path in paths & renames.keys()}
        editor = await self._edit(tree, filter(None, map(tree.get, paths)), tip)
        committer = f"{await self._find_committer()} {int(time.time())} +0000"

        def locate(change: FileChange) -> FileChange:
            old_path, path = (key and self._prefix + key for key in (change.old_key, change.key))
            if old_path in renames and old_path not in editor.tree:
                old_path, path = renames[old_path], renames[old_path] if path == old_path else path
            return change._replace(old_key=old_path, key=path)

        def build() -> list[bytes]:
            commits = []
            for change_set in change_sets:
                for change in change_set.changes:
                    editor.apply(locate(change))
                if commands := editor.take_commands():
                    author = f"{_identity(change_set.author)} {change_set.at} +0000"
                    commits.append(_header(author, committer, _message(change_set)) + commands)
            return commits

        commits = await asyncio.to_thread(build)
        return await self._import(tip, commits) if commits else tip

    async def merge(self, upstream: str, branch: str, base: str, message: str) -> str:
        """Merge the push branch into upstream. The same two commits always give the same merge."""
        tree, ours, old = [
            await objects.list_tree(self._git, commit) for commit in (upstream, branch, base)
        ]
        paths = sorted(path for path in ours.keys() | old if ours.get(path) != old.get(path))
        contested = [path for path in paths if tree.get(path) != old.get(path)]
        entries = (side[path] for path in contested for side in (tree, ours, old) if path in side)
        editor = await self._edit(tree, entries, upstream)
        upstream_at, branch_at = [await self._committed_at(commit) for commit in (upstream, branch)]

        def build() -> bytes:
            for path in sorted(paths, key=ours.__contains__):  # Deletions free their paths first.
                editor.merge_entry(path, old.get(path), ours.get(path), branch_at)
            return editor.take_commands()

        identity = f"{await self._find_committer()} {max(upstream_at, branch_at)} +0000"
        header = _header(identity, identity, message) + f"merge {branch}\n".encode()
        return await self._import(upstream, [header + await asyncio.to_thread(build)])

    async def _edit(self, tree: Tree, needed: Iterable[Entry], commit: str) -> _TreeEditor:
        ids = (entry.id for entry in needed if entry.is_file)
        blobs = await objects.read_blobs(self._git, ids, self._max_text_bytes)
        return await asyncio.to_thread(_TreeEditor, tree, blobs, len(commit) or SHA1_LENGTH)

    async def _import(self, parent: str, commits: Iterable[bytes]) -> str:
        start = f"reset {_OUTGOING_REF}\n" + (parent and f"from {parent}\n")
        stream = b"\n".join([start.encode(), *commits, b"done\n"])
        await self._git.run("fast-import", "--quiet", "--force", "--done", stdin=stream)
        return await self._git.text("rev-parse", _OUTGOING_REF)

    async def _committed_at(self, commit: str) -> int:
        return int((await self._git.text("rev-list", "-1", "--timestamp", commit)).split()[0])

    async def _find_committer(self) -> str:
        """Return the user's configured identity, or else mddbd's."""
        with suppress(GitError):
            name = await self._git.text("config", "user.name")
            return _identity(name, await self._git.text("config", "user.email"))
        return _DEFAULT_COMMITTER

    async def _find_renames(self, old: str, new: str) -> dict[str, str]:
        with suppress(GitError):  # A new clone lacks a commit that was rewritten.
            output = await self._git.text(
                *("diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", old, new),
                *("--", *objects.pathspec(self._prefix)),
            )
            fields = output.split("\0")
            return dict(zip(fields[1::3], fields[2::3], strict=True))
        return {}


def _message(change_set: PendingChangeSet) -> str:
    subject = _one_line(change_set.summary or "") or _one_line(_describe(change_set.changes))
    subject = subject[:_MAX_SUBJECT_LENGTH]
    body = "\n".join(map(_one_line, change_set.note.strip().splitlines()[1:])).strip()
    body = _MESSAGE_SYNTAX.sub("> ", body)
    trailers = f"Reviewed-by: {_identity(change_set.reviewer)}\n" if change_set.reviewer else ""
    trailers += f"{_TRAILER}: {change_set.token}\n"
    return "\n\n".join(filter(None, (subject[:1].upper() + subject[1:], body, trailers)))


def _describe(changes: Sequence[FileChange]) -> str:
    match changes:
        case [FileChange(old_key=None, key=key)]:
            return f"add {key}"
        case [FileChange(old_key=old_key, key=None)]:
            return f"delete {old_key}"
        case [FileChange(old_key=old_key, key=key)]:
            return f"update {key}" if key == old_key else f"move {old_key} to {key}"
    return f"change {len(changes):,} files"


def _identity(name: str, email: str | None = None) -> str:
    """Format a name and an address. A caller has one only if its name is an address."""
    name, email = (_one_line(re.sub("[<>]", "", part)) for part in (name, email or ""))
    mailbox = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "user"
    email = email or (name if _EMAIL.fullmatch(name) else f"{mailbox}@mddbd.invalid")
    return f"{name or mailbox} <{email}>"


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))


def _header(author: str, committer: str, message: str) -> bytes:
    header = f"commit {_OUTGOING_REF}\nauthor {author}\ncommitter {committer}\n"
    return header.encode() + _data(message.encode())


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


def _quote(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'[\0-\x1f"\\]', lambda c: b"\\%03o" % ord(c[0]), os.fsencode(path))


def _without_bom(text: bytes) -> bytes:
    return text.removeprefix("\ufeff".encode())


def _folders_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
