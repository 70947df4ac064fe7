"""A generator's own config file in a watched folder refines its pages' URLs and links."""

import pytest

from storage.links.queries import LinkKind, list_links
from tests.support.folders import watched, write
from tests.support.storage import at

pytestmark = pytest.mark.sqlite_only("only SQLite follows folders")

BASE = "https://example.com"


@pytest.mark.parametrize(
    ("name", "settings", "key", "path"),
    [
        ("mkdocs.yml", "docs_dir: ./src\nuse_directory_urls: false", "src/a.md", "/a.html"),
        ("hugo.toml", "[permalinks]\nposts = '/p/:filename'", "content/posts/a.md", "/p/a/"),
        ("config.toml", "baseURL = '/'\nuglyURLs = true", "content/a.md", "/a.html"),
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


@pytest.mark.parametrize(
    ("name", "settings", "key"),
    [
        ("hugo.toml", f"baseURL = '{BASE}/v2/'\n[permalinks]\nx = '/p/:title'", "content/x/b.md"),
        ("_config.yml", f"url: {BASE}\nbaseurl: /v2\npermalink: /p/:title/",
         "_posts/2020-1-2-a.md"),
        ("mkdocs.yml", f"site_url: {BASE}/v2\ndocs_dir: manual", "manual/p/a.md"),
    ],
)  # fmt: skip
async def test_links_follow_a_watched_sites_own_config(tmp_path, name, settings, key):
    text = f"---\ntitle: A\ndate: 2020-01-02\n---\n[](/v2/p/a/) []({BASE}/v2/p/a) ![](/v2/i.png)"
    write(tmp_path / "site", {name: settings, key: text, "static/i.png": "image"})
    async with watched(tmp_path / "test.db", tmp_path / "site") as store:
        page = await list_links(store.link_reader("notes"), "", [LinkKind.OUTGOING], 10, 0)
        found = [target and target.key for _, target, _ in page.links[LinkKind.OUTGOING]]
        assert found == [key, key, "static/i.png"]
