"""A collection that named clients change through the operations, and a snapshot of all it holds."""

import stat
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from config.settings import Settings
from mddbd.database.local import open_local_database
from mddbd.operations.base import Caller
from tests.support.folders import write
from tests.support.postgres import url_for
from tests.support.samples import call
from tests.support.storage import assert_consistent


@dataclass
class Notes:
    database: object
    root: object = None
    """The folder that is written back to, if there is one."""
    author: str = "agent"

    def by(self, author):
        return replace(self, author=author)

    async def __call__(self, operation, /, **fields):
        caller = Caller("python", "wr", write_back=True, client=self.author)
        return await call(self.database, operation, caller, **{"collection": "notes"} | fields)

    async def put(self, key, text, **fields):
        return await self("add_document", key=key, content_md=text, **fields)

    async def move(self, key, new_key, **fields):
        return await self("move_document", key=key, new_key=new_key, **fields)

    async def undo(self, **fields):
        return await self("undo_changes", **fields)

    async def head(self):
        return (await self("list_changes", limit=1)).head

    async def documents(self):
        return (await self("search_documents", include_content=True, limit=1000)).documents

    async def texts(self):
        return {document.key: document.content_md for document in await self.documents()}

    async def attachments(self):
        return [attachment.key for attachment in (await self("list_attachments")).attachments]

    def files(self):
        """Map each file to its bytes and mode, and each directory to None."""
        return {
            path.relative_to(self.root).as_posix(): None
            if path.is_dir()
            else (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
            for path in (self.root.rglob("*") if self.root else ())
        }

    async def snapshot(self):
        documents = {
            (document.key, document.lang): (document.content_md, document.meta, document.expires_at)
            for document in await self.documents()
        }
        return documents, self.files() if self.root else await self.attachments()


@asynccontextmanager
async def open_notes(tmp_path, files=None, *, write_back=False, **settings):
    """Open a collection of the files, which are stored, or else written back to a folder."""
    path, files = tmp_path / "notes.db", files or {}
    settings = Settings(path=path, database_url=url_for(path), **settings)
    async with open_local_database(settings, is_command=False) as database:
        notes = Notes(database)
        if write_back:
            notes.root = tmp_path / "notes"
            notes.root.mkdir(exist_ok=True)
            write(notes.root, files)
            await call(database, "bind_folders", paths={b"notes": bytes(notes.root)}, lang=None)
            await call(database, "wait_for_folders")
        else:
            texts = [
                {"key": key, "content_md": text} for key, text in files.items() if ".md" in key
            ]
            await notes.by("importer")("add_batch", documents=texts)
            others = {key: data for key, data in files.items() if ".md" not in key}
            await notes("import_attachments", contents=others)
        yield notes
    assert_consistent(path)
