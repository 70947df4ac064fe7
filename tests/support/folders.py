"""A store that watches a folder, and ways to read what each of them holds."""

from contextlib import asynccontextmanager

from storage.documents import Author
from storage.read.documents import DocumentSort
from storage.read.selection import Selection
from storage.store import Store, StoreOptions
from tests.support.storage import assert_consistent, at
from tests.support.waiting import eventually

EDITOR = Author("tester", "python", writes_files=True)


def write(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def files_in(root):
    """Return the text of every file under `root`, hidden files included."""
    paths = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes().decode() for path in paths}


async def texts_in(store):
    page = await store.documents.list_documents(
        Selection(["notes"]), DocumentSort.KEY, ascending=True, limit=10_000, offset=0
    )
    read = await store.documents.at_revisions([document.revision for document in page])
    return {document.key: document.body.decode() for document in read}


async def wait_for_texts(store, texts):
    await eventually(lambda: texts_in(store), lambda found: found == texts)


async def kinds_in(store):
    return [change.kind.value for change in await store.log.read(0, 10_000)]


async def get_revision_number(store, key):
    return (await store.documents.get(at(key))).number


def get_folder(store):
    [folder] = store.folders
    return folder


@asynccontextmanager
async def opened(path, **options):
    """Open a store without periodic rescans, so that a test cannot pass by waiting for one."""
    async with Store.open(path, StoreOptions(**{"rescan_interval": 3600} | options)) as store:
        yield store
    assert_consistent(path)


@asynccontextmanager
async def watching(store, root=None, lang=None):
    if root:
        await store.folders.bind({"notes": root}, lang)
    async with store.folders.watching():
        await store.folders.wait_until_scanned()
        yield


@asynccontextmanager
async def watched(path, root=None, **options):
    async with opened(path, **options) as store, watching(store, root):
        yield store
