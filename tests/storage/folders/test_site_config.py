"""A generator's own config file in a watched folder refines the URLs of its pages."""

import pytest

from tests.support.folders import watched, write
from tests.support.storage import at

pytestmark = pytest.mark.sqlite_only("only SQLite follows folders")

BASE = "https://example.com"


@pytest.mark.parametrize(
    ("name", "settings", "key", "path"),
    [
        ("mkdocs.yml", "docs_dir: ./src\nuse_directory_urls: false", "src/a.md", "/a.html"),
        ("hugo.toml", "[permalinks]\nposts = '/p/:filename'", "content/posts/a.md", "/p/a/"),
        ("_config.yml", "---\npermalink: /:year/:title/", "_posts/2020-01-02-a.md", "/2020/a/"),
        ("mkdocs.yml", "\0 [ {", "docs/a.md", "/a/"),
    ],
)
async def test_a_watched_site_is_read_with_its_own_config(tmp_path, name, settings, key, path):
    write(tmp_path / "site", {name: settings, key: "Text"})
    async with watched(tmp_path / "test.db", tmp_path / "site") as store:
        await store.collection_configs.configure("notes", lambda old: {"base_url": BASE})
        document = await store.documents.get(at(key))

        assert (await store.sites.cite([document])).url(document) == BASE + path
