"""The task list items of some documents, by state. A scan finds the texts that may have one."""

from collections import Counter
from contextlib import aclosing
from enum import StrEnum
from typing import NamedTuple

from storage.concurrency import INLINE_BYTES, map_cooperatively
from storage.documents import Document, DocumentRef
from storage.grep.pattern import Pattern
from storage.grep.scan import ScanDeadline, Scanner
from storage.grep.scope import Scope
from storage.markdown.parse import load_model
from storage.read.documents import DocumentReader
from storage.read.selection import Selection

MAX_TEXT_CHARACTERS = 500

_MAY_BE_TASK = r"[-*+.)][ \t]+(?:\[.\]|TODO|DOING|NOW|LATER|DONE)"


class TaskState(StrEnum):
    OPEN = "open"
    DONE = "done"
    OTHER = "other"
    """A mark that means what its author agreed, such as `[-]` or `[?]`."""


_STATES = dict.fromkeys((" ", "/", "TODO", "DOING", "NOW", "LATER"), TaskState.OPEN) | (
    dict.fromkeys(("x", "X", "DONE"), TaskState.DONE)
)


class TaskLine(NamedTuple):
    ref: DocumentRef
    line: int
    state: TaskState
    text: str
    """The task's first line as it is written, without indentation. A long one ends in `…`."""


class TaskPage(NamedTuple):
    tasks: list[TaskLine]
    counts: Counter[TaskState]
    """How many tasks of each state the documents have."""


async def list_tasks(
    scanner: Scanner,
    documents: DocumentReader,
    selection: Selection,
    state: TaskState | None,
    page: range,
    seconds: float,
) -> TaskPage:
    """Return a page of the tasks with a state, by key and line. It scans every selected text."""
    tasks: list[TaskLine] = []
    counts = Counter[TaskState]()
    pattern = Pattern(_MAY_BE_TASK, regex=True)
    async with aclosing(scanner.scan(Scope(selection), pattern, ScanDeadline(seconds))) as batches:
        async for hits in batches:
            batch = await documents.by_number([hit.number for hit in hits], with_model=True)
            for found in await map_cooperatively(_find_tasks, batch, _is_long):
                passed = counts[state] if state else counts.total()
                wanted = [task for task in found if state in (None, task.state)]
                tasks += wanted[max(page.start - passed, 0) : max(page.stop - passed, 0)]
                counts.update(task.state for task in found)
    return TaskPage(tasks, counts)


def _is_long(document: Document) -> bool:
    return document.size > INLINE_BYTES


def _find_tasks(document: Document) -> list[TaskLine]:
    body, tasks = document.body or b"", []
    line, counted_to = 1, 0
    for mark, offset, block in load_model(body, document.packed_model).tasks():
        line += body.count(b"\n", counted_to, offset)
        counted_to = offset
        text = body[block.start : block.end].lstrip().splitlines()[0].decode().rstrip()
        if len(text) > MAX_TEXT_CHARACTERS:
            text = text[:MAX_TEXT_CHARACTERS] + "…"
        tasks.append(TaskLine(document.ref, line, _STATES.get(mark, TaskState.OTHER), text))
    return tasks
