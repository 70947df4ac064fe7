"""Read a repository's trees and blobs."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from storage.concurrency import map_cooperatively
from storage.git.program import Git, GitError

FILE_MODE = "100644"
LINK_MODE = "120000"
SUBMODULE_MODE = "160000"
SHA1_LENGTH = 40
NO_COMMIT = ""
"""The tip of a repository that has no commit yet."""

_CHUNK_BYTES = 2**20


class Entry(NamedTuple):
    """A file, symbolic link or submodule in a tree."""

    mode: str
    id: str

    @property
    def is_file(self) -> bool:
        return self.mode not in (LINK_MODE, SUBMODULE_MODE)


Tree = dict[str, Entry]
"""The entries of a commit, by their paths from the top of the repository."""


def new_blob_hash(size: int, id_length: int) -> "hashlib._Hash":
    """Return the hash that gives a blob's ID once it is fed the content."""
    algorithm = hashlib.sha1 if id_length == SHA1_LENGTH else hashlib.sha256
    return algorithm(b"blob %d\0" % size, usedforsecurity=False)


def blob_id(content: bytes, id_length: int) -> str:
    digest = new_blob_hash(len(content), id_length)
    digest.update(content)
    return digest.hexdigest()


async def list_tree(git: Git, commit: str, prefix: str = "") -> Tree:
    """List a commit's entries under a prefix that is empty or ends in a slash."""

    def parse(line: bytes) -> tuple[str, Entry]:
        fields, _, path = line.partition(b"\t")
        mode, _, object_id = fields.decode().split()
        return os.fsdecode(path), Entry(mode, object_id)

    if commit == NO_COMMIT:
        return {}
    output = await git.run("ls-tree", "-r", "-z", "--full-tree", commit, "--", *pathspec(prefix))
    return dict(await map_cooperatively(parse, output.split(b"\0")[:-1]))


def pathspec(prefix: str) -> list[str]:
    return [prefix] if prefix else []


async def read_blobs(git: Git, ids: Iterable[str], max_bytes: int) -> dict[str, bytes]:
    """Read blobs by ID. Those over the limit are left out."""
    blobs: dict[str, bytes] = {}
    if wanted := list(set(ids)):
        async with git.stream("cat-file", "--batch", stdin=batch_input(wanted)) as output:
            for object_id in wanted:
                size = await read_blob_size(output)
                chunks = [chunk async for chunk in read_blob(output, size) if size <= max_bytes]
                if size <= max_bytes:
                    blobs[object_id] = b"".join(chunks)
    return blobs


async def read_blob_sizes(git: Git, ids: Iterable[str]) -> dict[str, int]:
    if not (wanted := list(set(ids))):
        return {}
    async with git.stream("cat-file", "--batch-check", stdin=batch_input(wanted)) as output:
        return {object_id: await read_blob_size(output) for object_id in wanted}


def batch_input(ids: Iterable[str]) -> bytes:
    return "".join(f"{object_id}\n" for object_id in ids).encode()


async def read_blob_size(output: asyncio.StreamReader) -> int:
    """Read the header of the next object from `cat-file --batch`."""
    match (await output.readuntil()).split():
        case [_, b"blob", size]:
            return int(size)
    raise GitError("the clone lacks a file's content")


async def read_blob(output: asyncio.StreamReader, size: int) -> AsyncIterator[bytes]:
    """Yield the content that follows that header, in chunks."""
    for start in range(0, size, _CHUNK_BYTES):
        yield await output.readexactly(min(_CHUNK_BYTES, size - start))
    await output.readexactly(1)
