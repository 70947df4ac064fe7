import pytest

from storage.documents import Delete, Move, SetExpiry
from storage.errors import NotFound
from storage.read.selection import Selection
from tests.support.storage import AUTHOR, DAY, at, put


async def texts(store, ref):
    latest = (await store.histories.get(ref)).latest
    page = await store.histories.list_revisions(latest, 100, 0)
    return [
        (await store.histories.at_revision(latest, document.revision)).body for document, _ in page
    ]


async def test_writes_in_one_second_each_keep_a_revision(store, clock):
    first = await put(store, text="one")
    await put(store, text="two")
    clock.now += 5
    latest = await put(store, text="three")
    assert await texts(store, at()) == [b"three", b"two", b"one"]
    assert (await store.histories.at_time(latest, first.updated_at)).body == b"two"
    with pytest.raises(NotFound, match="revision not found for timestamp"):
        await store.histories.at_time(latest, first.updated_at + 1)


async def test_a_revision_of_another_document_is_not_found(store):
    first = await put(store)
    other = await put(store, "b.md")
    latest = await put(store)
    assert (await store.histories.previous_revision(latest)).revision == first.revision
    assert await store.histories.previous_revision(first) is None
    with pytest.raises(NotFound, match="whose latest is 3"):
        await store.histories.at_revision(latest, other.revision)


async def test_history_outlives_a_delete_until_its_retention_ends(store, clock):
    await put(store, text="one")
    await store.write_one(Delete(at()), AUTHOR)
    await put(store, text="two", ttl=10)
    assert not (await store.histories.get(at())).is_deleted
    clock.now += 11
    assert (await store.histories.get(at())).is_deleted
    await store.sweep()
    assert await texts(store, at()) == [b"two", b"one"]
    clock.now += 31 * DAY
    await store.sweep()
    with pytest.raises(NotFound):
        await store.histories.get(at())


async def test_a_live_translation_is_preferred_to_a_deleted_one(store):
    for lang in ("en", "de"):
        await put(store, text=lang, lang=lang)
    await store.write_one(Delete(at(lang="en")), AUTHOR)
    assert await texts(store, at()) == [b"de"]
    assert await texts(store, at(lang="en")) == [b"en"]


async def test_history_and_the_log_follow_a_move(store):
    await put(store, "old/a.md", "one")
    await store.write_one(Move(at("old/a.md"), "b.md"), AUTHOR)
    await store.write_one(Move(at("b.md"), "c.md", b"two"), AUTHOR)
    await store.write_one(SetExpiry(at("c.md"), 100), AUTHOR)
    assert await texts(store, at("c.md")) == [b"two", b"one", b"one"]
    assert await store.log.moved_to(at("old/a.md")) == "c.md"
    in_old = Selection(["notes"], key_prefix="old/")
    changes = await store.log.list_changes(in_old, range(1, 100), newest_first=False, limit=10)
    assert [(change.kind, change.key, change.old_key) for change in changes] == [
        ("added", "old/a.md", None),
        ("moved", "b.md", "old/a.md"),
    ]


async def test_first_position_advances_when_the_change_log_is_trimmed(store, clock):
    await put(store)
    assert await store.log.first_position() == 1
    clock.now += 31 * DAY
    await store.sweep()
    assert await store.log.first_position() == 2
