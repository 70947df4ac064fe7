"""Languages that imports and watchers detect from paths, and what becomes of earlier documents."""

import pytest

from storage.analysis.translations import detect_markers
from storage.documents import KEEP, Author, Delete, DocumentRef, Move, Put, Update
from storage.errors import Invalid
from storage.folders.importer import ImportSource
from storage.read.documents import DocumentSort
from storage.read.selection import Selection
from tests.support.folders import EDITOR, files_in, opened, watched, watching, write
from tests.support.storage import AUTHOR
from tests.support.waiting import eventually

SOURCE = ImportSource("/site", "notes")
IMPORT = Author("tester", "cli")

watches = pytest.mark.sqlite_only("only SQLite follows folders")


def ref(key, lang=None):
    return DocumentRef("notes", key, lang)


async def languages_in(store, langs=()):
    page = await store.documents.list_documents(
        Selection(["notes"], langs=langs), DocumentSort.KEY, ascending=True, limit=100, offset=0
    )
    return [f"{document.key}={document.lang}" for document in page]


async def wait_for_languages(store, expected):
    await eventually(lambda: languages_in(store), lambda found: found == expected.split())


async def import_site(store, keys, *, detect=True):
    if detect:
        await store.folders.importer.add_markers("notes", detect_markers(keys))
    puts = [Put(ref(key), key.encode(), KEEP, KEEP, skip_unchanged=True) for key in keys]
    return await store.folders.importer.store(SOURCE, puts, IMPORT)


async def test_an_import_that_detects_languages_keeps_histories_edits_and_deletions(store):
    keys = [f"{folder}{name}.md" for folder in ("", "pt-br/") for name in "abcd"]
    await import_site(store, keys, detect=False)
    number = (await store.documents.get(ref("pt-br/a.md"))).number
    edits = [Update(ref("pt-br/b.md"), b"mine"), Delete(ref("pt-br/c.md"))]
    await store.write([*edits, Move(ref("pt-br/d.md"), "moved.md")], AUTHOR)

    results = await import_site(store, keys)
    assert [(result.kind, result.is_kept) for result in results[4:]] == [
        (None, False),
        *[(None, True)] * 3,
    ]
    assert await languages_in(store, ["PT"]) == ["pt-br/a.md=pt-BR", "pt-br/b.md=pt-BR"]
    assert len(await languages_in(store)) == 7
    for lang in (None, "en", "pt_br"):
        written = await store.write_one(Put(ref("pt-br/a.md", lang), b"pt-br/a.md"), AUTHOR)
        read = await store.documents.get(ref("pt-br/a.md", lang))
        assert written.document.number == read.number == number
    added = await store.write_one(Put(ref("pt-br/new.md"), b"new"), AUTHOR)
    assert added.document.lang == "pt-BR"
    pruned = await store.folders.importer.prune(SOURCE, {"pt-br/a.md": False}, IMPORT)
    assert pruned.deleted == ["pt-br/a.md"]


async def test_a_key_that_only_looks_marked_keeps_its_translations_apart(store):
    await store.write([Put(ref("it/a.md", lang), b"text") for lang in ("it", "en")], AUTHOR)
    assert await languages_in(store) == ["it/a.md=en", "it/a.md=it"]


@watches
async def test_a_second_language_folder_relabels_the_first(path, root):
    write(root, {"ja/a.md": "ja"})
    async with watched(path, root) as store:
        first = await store.documents.get(ref("ja/a.md"))
        assert first.lang == "en"
        write(root, {"en/a.md": "en"})
        await wait_for_languages(store, "en/a.md=en ja/a.md=ja")
        assert await store.documents.get(first.ref) == first._replace(lang="ja")
        [relabeling] = await store.log.read(first.revision, 1)
        assert (relabeling.kind, relabeling.lang) == ("relabeled", "ja")

        (root / "en/a.md").rename(root / "ja/b.md")
        await wait_for_languages(store, "ja/a.md=ja ja/b.md=ja")
    (root / "ja/b.md").unlink()
    async with watched(path) as store:
        assert await languages_in(store) == ["ja/a.md=ja"]


@watches
async def test_write_back_follows_the_language_of_each_file(path, root):
    write(root, {"a.md": "en", "b.md": "b", "a.ja.md": "ja"})
    async with watched(path, root) as store:
        for change in (
            Update(ref("a.ja.md", "en"), b"edited"),
            Put(ref("c.ja.md", "en"), b"c"),
            Move(ref("b.md"), "b.ja.md"),
            Move(ref("c.ja.md"), "c.md"),
        ):
            await store.write_one(change, EDITOR)
        with pytest.raises(Invalid, match="is in 'ja'"):
            await store.write_one(Put(ref("d.ja.md", "de"), b"d"), EDITOR)
        assert files_in(root) == {"a.md": "en", "a.ja.md": "edited", "b.ja.md": "b", "c.md": "c"}
        assert await languages_in(store) == ["a.ja.md=ja", "a.md=en", "b.ja.md=ja", "c.md=en"]


@watches
async def test_a_given_language_applies_to_every_file(path, root):
    write(root, {"en/a.md": "en", "ja/a.md": "ja"})
    async with opened(path) as store:
        async with watching(store, root):
            detected = await store.documents.get(ref("ja/a.md", "ja"))
        async with watching(store, root, "en"):
            assert (await store.documents.get(ref("ja/a.md"))).number == detected.number
    async with watched(path, root) as store:
        assert await languages_in(store) == ["en/a.md=en", "ja/a.md=en"]
