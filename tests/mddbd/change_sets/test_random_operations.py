"""Undoing any sequence of operations restores every byte."""

from contextlib import suppress
from random import Random

import pytest

from storage.errors import Conflict, Invalid, NotFound

FOLDERS = ["", "a/", "b/", "a/b/", "é/"]
NAMES = ["one.md", "two.md", "three.md"]
TEXTS = [
    "",
    "---\ntags: [x]\n---\n# One\n\nSee [[two]] and [it](../b/one.md#one).\n",
    "# Two\r\n\r\n![](p.png) ![[q.png]] word\r\nword [x](a/two.md)",
    "word\n\n[[a/one]] [[three|word]] ![](/a/p.png)\n",
]
FILES = {
    "a/one.md": TEXTS[1],
    "a/two.md": TEXTS[2],
    "b/one.md": TEXTS[3],
    "a/p.png": b"p",
    "a/b/q.png": b"q",
    "b/p.png": b"another p",
}
ON_DISK_ONLY = {"three.md": "\ufeffword [[one]]".encode("utf-16-le"), "b/two.md": "\ufeffword"}
STEPS = 30


async def operate(notes, random, heads):
    """Perform one operation, which may well be refused."""
    documents = await notes.documents()
    document = random.choice(documents) if documents else None
    old = {"key": document.key, "lang": document.lang} if document else {"key": "none.md"}
    key, text = random.choice(FOLDERS) + random.choice(NAMES), random.choice(TEXTS)
    meta = random.choice([{}, {"tags": ["y"]}, {"owner": ["ann", "bo"]}])
    ttl = None if notes.root else random.choice([0, 5000])
    lang = None if notes.root else random.choice(["en", "en", "de"])
    old_folder, new_folder = random.choice(FOLDERS[1:]), random.choice(FOLDERS) or "/"
    batch = [{"key": folder + NAMES[0], "content_md": text} for folder in FOLDERS[:3]]
    operation, fields = random.choice(
        [
            (
                "add_document",
                {"key": key, "lang": lang, "content_md": text, "meta": meta, "ttl": ttl},
            ),
            ("add_batch", {"documents": batch}),
            ("update_document", old | {"meta": meta}),
            ("set_ttl", old | {"ttl": ttl}),
            ("edit_document", old | {"edits": [{"action": "append", "text": "More word."}]}),
            ("replace_text", {"find": random.choice(["word", "One"]), "text": "One word"}),
            ("restore_revision", {"key": key}),
            *[("delete_document", old)] * 2,
            *[("move_document", old | {"new_key": key})] * 4,
            *[("move_document", {"key": old_folder, "new_key": new_folder})] * 3,
            ("undo_changes", {"change_set": random.choice(heads)}),
        ]
    )
    with suppress(Conflict, Invalid, NotFound):
        await notes(operation, **fields)


@pytest.mark.parametrize("seed", range(4))
async def test_undo_restores_any_earlier_state(notes_of, write_back, seed):
    random = Random(seed)
    notes = await notes_of(FILES | (ON_DISK_ONLY if write_back else {}), write_back=write_back)
    if write_back:
        (notes.root / "b/two.md").chmod(0o600)
    first = await notes.head()
    snapshots = {first: await notes.snapshot()}
    for step in range(STEPS):
        await operate(notes, random, list(snapshots))
        head, snapshot = await notes.head(), await notes.snapshot()
        assert snapshots.setdefault(head, snapshot) == snapshot
        if step % 6 == 5:
            since = first if step == STEPS - 1 else random.choice(list(snapshots))
            undone = await notes.undo(since=since)
            assert await notes.snapshot() == snapshots[since]
            snapshots[await notes.head()] = snapshots[since]
            if undone.changed and random.random() < 0.5:
                await notes.undo(change_set=undone.change_set)
                assert await notes.snapshot() == snapshot
    assert len(snapshots) > STEPS / 2
