import pytest

from storage.documents import KEEP, ChangeKind, Delete, Put, SetExpiry, Update
from storage.errors import Conflict, Invalid, NotFound, TooLarge
from storage.tasks import Task
from tests.support.storage import AUTHOR, DAY, at, put, query


@pytest.mark.parametrize("text", ["", "a\r\nb\rc\n", "\ufeffmark", "nul\0", "e\u0301 🌱  \n\n"])
async def test_text_comes_back_byte_for_byte(store, text):
    await put(store, text=text)
    assert (await store.documents.get(at())).body == text.encode()


async def test_identity_is_exact(store):
    names = [("a|b", "c"), ("a", "b|c"), ("a", "B|c"), ("a\\", "b|c"), ("a", "b|c ")]
    documents = [await put(store, key, collection=collection) for collection, key in names]
    assert (
        len({document.id for document in documents}) == await store.documents.count() == len(names)
    )
    assert documents[0].id == r"a\|b|c|en"


@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (Put(at(""), b""), Invalid),
        (Put(at("a\0"), b""), Invalid),
        (Put(at("\udcff"), b""), Invalid),
        (Put(at("k" * 2049), b""), TooLarge),
        (Put(at(), b"\xff"), Invalid),
        (Put(at(), b"x" * (16 * 2**20 + 1)), TooLarge),
        (Put(at(), b"", {"a": ["x" * 2**18]}), TooLarge),
        (Put(at(), b"", expected_revision=7), Conflict),
        (Update(at(), b""), NotFound),
        (Delete(at(), purge=True), NotFound),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
async def test_a_bad_write_fails_alone(store, write, kind):
    before, failure, after = await store.write(
        [Put(at("1"), b""), write, Put(at("2"), b"")], AUTHOR
    )
    assert isinstance(failure, kind)
    assert (before.position, after.position, await store.documents.count()) == (1, 2, 2)


async def test_replacing_keeps_only_added_at(store, clock):
    first = await put(store, meta={"a": ["1"]}, ttl=500)
    clock.now += 10
    second = await put(store, text="new")
    assert (second.added_at, second.updated_at) == (first.added_at, first.added_at + 10)
    assert (second.meta, second.expires_at, second.number) == ({}, None, first.number)
    assert [document.body for document in await store.documents.at_revisions([1, 2])] == [
        b"text",
        b"new",
    ]


async def test_a_stale_revision_is_a_conflict_that_names_the_current_one(store):
    await put(store, expected_revision=0)
    await put(store, expected_revision=1)
    for write in (
        Put(at(), b"", expected_revision=0),
        Update(at(), b"", expected_revision=1),
        SetExpiry(at(), 5, expected_revision=1),
        Delete(at(), expected_revision=1),
        Delete(at(), purge=True, expected_revision=1),
    ):
        with pytest.raises(Conflict, match="at revision 2"):
            await store.write_one(write, AUTHOR)


async def test_a_revision_is_never_reused(store):
    first = await put(store)
    await store.purge_collection("notes", AUTHOR)
    again = await put(store)
    assert again.revision > first.revision
    assert again.number != first.number


async def test_without_lang_a_key_means_its_only_translation_or_the_default(store):
    await put(store, lang="de")
    assert (await store.documents.get(at())).lang == "de"
    with pytest.raises(Conflict, match="'de'"):
        await put(store)
    with pytest.raises(NotFound, match="exists with lang 'de'"):
        await store.documents.get(at(lang="fr"))

    await put(store, lang="fr")
    with pytest.raises(Invalid, match="'de' or 'fr'"):
        await store.documents.get(at())
    with pytest.raises(Invalid, match="'de' or 'fr'"):
        await store.write_one(Delete(at()), AUTHOR)

    await put(store, lang="en")
    assert (await store.documents.get(at())).lang == "en"


async def test_explicit_meta_lasts_until_the_front_matter_changes_that_name(store):
    async def meta_after(text):
        return (await put(store, text=text, meta=KEEP)).meta

    await put(store, text="---\na: 1\nb: 1\nc: 1\n---\n")
    mine = {name: ["mine"] for name in "abcde"}
    assert (await store.write_one(Update(at(), meta=mine), AUTHOR)).document.meta == mine
    assert await meta_after("---\na: 1\nb: 1\nc: 1\n---\nMore text") == mine
    changed_removed_added = "---\na: 1\nb: 2\nd: 2\n---\n"
    expected = {"a": ["mine"], "b": ["2"], "d": ["2"], "e": ["mine"]}
    assert await meta_after(changed_removed_added) == expected
    assert await meta_after("---\na: [unclosed\n---\n") == {"a": ["mine"], "e": ["mine"]}


@pytest.mark.parametrize("write", [Put, Update])
async def test_sending_back_the_meta_that_was_read_does_not_undo_an_edit(store, write):
    read = await put(store, text="---\ntitle: Old\n---\n", meta={"owner": ["me"]})
    edited = await store.write_one(write(at(), b"---\ntitle: New\n---\n", read.meta), AUTHOR)
    assert edited.document.meta == {"title": ["New"], "owner": ["me"]}


async def test_a_verbatim_put_keeps_meta_that_repeats_the_old_front_matter(store):
    await put(store, text="---\nstatus: done\n---\n")
    past = await put(
        store, text="---\nstatus: draft\n---\n", meta={"status": ["done"]}, verbatim=True
    )
    assert past.meta == {"status": ["done"]}


async def test_changing_only_meta_stores_no_second_text(store, path):
    await put(store, text="# Heading")
    updated = await store.write_one(Update(at(), meta={"title": ["Given"]}), AUTHOR)
    assert (updated.document.title, updated.document.body) == ("Given", b"# Heading")
    assert query(path, "SELECT count(*) FROM bodies") == [(1,)]


async def test_an_unchanged_text_can_be_skipped(store):
    await put(store, meta={"a": ["1"]}, ttl=60)
    same = Put(at(), b"text", KEEP, KEEP, skip_unchanged=True)
    other = Put(at(), b"other", KEEP, KEEP, skip_unchanged=True)
    kinds = [result.kind for result in await store.write([same, other], AUTHOR)]
    assert (kinds, store.log.head) == ([None, ChangeKind.UPDATED], 2)


async def test_a_document_lasts_through_its_ttl_and_no_longer(store, clock):
    await put(store, ttl=1)
    clock.now += 1
    assert await store.documents.count() == 1
    clock.now += 1
    assert await store.documents.count() == 0
    with pytest.raises(NotFound):
        await store.write_one(SetExpiry(at(), None), AUTHOR)
    await store.sweep()
    assert (await store.log.read(1, 9))[0].kind is ChangeKind.EXPIRED


async def test_a_ttl_that_was_cleared_deletes_nothing(store, clock):
    await put(store, "replaced", ttl=5)
    await put(store, "replaced")
    cleared = await put(store, "cleared", ttl=5)
    result = await store.write_one(SetExpiry(at("cleared"), None), AUTHOR)
    clock.now += 60
    await store.sweep()
    assert await store.documents.count() == 2
    assert result.document.revision == cleared.revision


async def test_adding_over_an_expired_document_starts_afresh(store, clock):
    old = await put(store, ttl=5, meta={"a": ["1"]})
    clock.now += 60
    new = await put(store, meta=KEEP, ttl=KEEP, expected_revision=0)
    assert (new.added_at, new.meta, new.expires_at) == (old.added_at + 60, {}, None)
    assert [change.kind for change in await store.log.read(0, 9)] == ["added", "expired", "added"]


async def test_deleting_keeps_the_history_until_its_retention_ends(store, clock):
    await put(store)
    await store.write_one(Delete(at()), AUTHOR)
    clock.now += 29 * DAY
    await store.sweep()
    assert len(await store.documents.at_revisions([1])) == 1
    clock.now += 2 * DAY
    await store.sweep()
    assert await store.documents.at_revisions([1]) == []


async def test_purging_erases_the_history_of_a_deleted_document(store):
    await put(store)
    _, unnamed = await store.write([Delete(at()), Delete(at(), purge=True)], AUTHOR)
    assert "set lang to 'en'" in str(unnamed)
    assert len(await store.documents.at_revisions([1])) == 1
    await store.write_one(Delete(at(lang="en"), purge=True), AUTHOR)
    assert await store.documents.at_revisions([1]) == []


async def test_purging_a_collection_spares_the_others(store, path):
    await store.write([Put(at(str(n)), b"", {"a": ["b"]}) for n in range(2500)], AUTHOR)
    await store.write_one(Delete(at("0")), AUTHOR)
    await put(store, collection="notes|other")
    assert await store.purge_collection("notes", AUTHOR) == 2499
    assert await store.documents.collection_names() == ["notes|other"]
    assert query(path, "SELECT count(*) FROM revisions") == [(1,)]


async def test_documents_already_stored_under_equivalent_refs_stay_distinct(store):
    nfc, nfd = "caf\u00e9.md", "cafe\u0301.md"
    spellings = [(nfc, "en"), (nfc, "EN"), (nfd, "en")]
    for key, lang in spellings:
        await put(store, key, key + lang, lang=lang, verbatim=True)
    for key, lang in spellings:
        await put(store, key, f"new {key}{lang}", lang=lang)
    for key, lang in spellings:
        assert (await store.documents.get(at(key, lang))).body == f"new {key}{lang}".encode()

    await store.write_one(Delete(at(nfc, "EN")), AUTHOR)
    assert (await store.documents.get(at(nfc, "EN"))).lang == "en"
    await store.write_one(Delete(at(nfc, "EN"), purge=True), AUTHOR)
    assert await store.documents.count() == 2


async def test_a_sweep_forgets_idempotency_keys_and_tasks_only_once_they_expire(store, clock):
    write, author = Put(at(), b"text"), AUTHOR._replace(idempotency_key="once")
    await store.write_one(write, author)
    await store.tasks.save(Task("task", "owner", clock.now + 60, finished=True, data="{}"))

    await store.sweep()
    assert (await store.write_one(write, author)).document.revision == 1
    assert await store.tasks.load("task")

    clock.now += DAY
    await store.sweep()
    assert (await store.write_one(write, author)).document.revision == 2
    assert await store.tasks.load("task") == []
