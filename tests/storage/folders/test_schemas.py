import pytest

from storage.documents import Update
from storage.errors import Invalid
from tests.support.folders import (
    EDITOR,
    files_in,
    get_folder,
    opened,
    texts_in,
    wait_for_texts,
    watching,
    write,
)
from tests.support.storage import at

FILES = {"a.md": "---\nowner: ops\n---\n", "b.md": "No owner."}


async def test_a_file_that_fails_the_schema_is_skipped_until_it_is_valid(path, tmp_path):
    write(root := tmp_path / "notes", FILES)
    async with opened(path, rescan_interval=0.05) as store:
        await store.collection_configs.set_schema("notes", '{"required": ["owner"]}')
        async with watching(store, root):
            assert list(await texts_in(store)) == ["a.md"]
            assert 'missing required field "owner"' in get_folder(store).skipped["b.md"]
            with pytest.raises(Invalid, match="owner"):
                await store.write_one(Update(at(), b"No owner."), EDITOR)
            assert files_in(root) == FILES
            await store.collection_configs.delete_schema("notes")
            await wait_for_texts(store, FILES)
