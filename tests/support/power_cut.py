"""Simulated power cuts: what a folder would hold if everything that was never synced were lost.

A file has the content of its last fsync, or none. A directory has the entries of its last fsync,
unless its current ones have reached the disk early: for no directory, for one, or for all.
"""

import asyncio
import os
import stat
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from operator import eq
from pathlib import Path
from typing import NamedTuple


class Cut(NamedTuple):
    acknowledged: int
    """How many lines the process had printed."""
    image: frozenset
    """Pairs of a relative path and its content, which is None for a directory."""

    def write_to(self, folder):
        folder.mkdir()
        for name, content in sorted(self.image):
            if content is None:
                (folder / name).mkdir()
            else:
                (folder / name).write_bytes(content)


def build_shim(folder):
    source, library = Path(__file__).with_suffix(".c"), folder / "power_cut.so"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library


class _Disk:
    """The synced state of a folder, by inode. What it holds at first counts as synced."""

    def __init__(self, root):
        self._open = {}
        """A descriptor for each inode seen, so that no number is reused."""
        self._synced = {}
        self._root = self._identify(root)
        for path in (root, *root.rglob("*")):
            self.sync(path)

    def sync(self, path):
        inode = self._identify(path)
        self._synced[inode] = (
            self._list(inode) if self._is_folder(inode) else Path(path).read_bytes()
        )

    def images(self):
        def image(early):
            def list_entries(inode):
                return self._list(inode) if early(inode) else self._synced.get(inode, {})

            return frozenset(self._walk(self._root, list_entries))

        yield image(lambda inode: True)  # This also finds the new directories.
        for alone in (None, *filter(self._is_folder, self._open)):
            yield image(partial(eq, alone))

    def close(self):
        for descriptor in self._open.values():
            os.close(descriptor)

    def _identify(self, path):
        descriptor = os.open(path, os.O_PATH)
        inode = os.fstat(descriptor).st_ino
        if self._open.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        return inode

    def _is_folder(self, inode):
        return stat.S_ISDIR(os.fstat(self._open[inode]).st_mode)

    def _list(self, inode):
        entries = {}
        for path in list(Path(f"/proc/self/fd/{self._open[inode]}").iterdir()):
            with suppress(FileNotFoundError):
                entries[path.name] = self._identify(path)
        return entries

    def _walk(self, folder, list_entries, prefix=""):
        for name, inode in list_entries(folder).items():
            if self._is_folder(inode):
                yield prefix + name, None
                yield from self._walk(inode, list_entries, f"{prefix}{name}/")
            else:
                yield prefix + name, self._synced.get(inode, b"")


async def record_cuts(command, root, shim, environment):
    """Run a command, and return the lines that it printed and every distinct cut of `root`.

    The command acknowledges a step by printing a line, and then waits for one. The power is cut
    there, and before and after each fsync.
    """
    disk, lines, cuts = _Disk(root), [], {}

    def cut():
        cuts.update((Cut(len(lines), image), None) for image in disk.images())

    async def on_fsync(reader, writer):
        path = (await reader.readline()).decode().strip()
        cut()
        disk.sync(path)
        cut()
        writer.write(b"\n")
        writer.close()

    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A socket's path has 107 bytes.
        async with await asyncio.start_unix_server(on_fsync, socket := f"{short}/socket"):
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment | {"LD_PRELOAD": str(shim), "POWER_CUT_SOCKET": socket},
            )
            async for line in process.stdout:
                lines.append(line.decode().strip())
                cut()
                process.stdin.write(b"\n")
            assert await process.wait() == 0
    disk.close()
    return lines, list(cuts)
