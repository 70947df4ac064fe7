"""The links of a real Hugo site, checked against patterns that share no code with the product."""

import re
import tarfile
from collections import Counter

from storage.links.queries import LinkKind, list_links
from tests.support.links import move_in_store, put_all

SITE_URL = re.compile(r"\]\((/docs/[a-z\d/-]+)(?:#[\w-]+)?\)")


def read_english_docs(outside_data):
    with tarfile.open(outside_data / "corpus" / "opentelemetry-site.tar.xz") as archive:
        return {
            member.name.partition("/en/")[2]: archive.extractfile(member).read().decode()
            for member in archive
            if re.search(r"/en/(_index|docs/.*)\.md$", member.name)
        }


async def test_a_real_sites_links_are_found_and_survive_moves(store, outside_data):
    async def outgoing():
        page = await list_links(store.link_reader("site"), "", [LinkKind.OUTGOING], 10_000, 0)
        return page.links[LinkKind.OUTGOING]

    texts = read_english_docs(outside_data)
    await put_all(store, "site", texts)
    before = await outgoing()

    keys_by_url = {re.sub(r"(/_?index)?\.md$", "", f"/{key}"): key for key in texts}
    expected = {
        (source, url, keys_by_url[url.rstrip("/")])
        for source, text in texts.items()
        for url in SITE_URL.findall(text)
        if url.rstrip("/") in keys_by_url
    }
    found = {(link.source.key, link.path, target.key) for link, target, _ in before if target}
    assert len(expected & found) >= 0.99 * len(expected) > 400

    for folder in ("docs/collector/", "docs/languages/go/", "docs/"):
        page = await list_links(store.link_reader("site"), folder, [LinkKind.BACKLINKS], 10_000, 0)
        into_folder = [
            link
            for link, target, _ in before
            if target and target.key.startswith(folder) and target.number != link.source.number
        ]
        assert into_folder
        assert Counter(link for link, _, _ in page.links[LinkKind.BACKLINKS]) == Counter(
            into_folder
        )

    await move_in_store(store, "site", "docs/collector/_index.md", "docs/tools/pipeline.md")
    await move_in_store(store, "site", "docs/concepts/signals/traces.md", "docs/tracing/index.md")

    def targets(links):
        return {(link.source.number, link.place): to and to.number for link, to, _ in links}

    assert targets(await outgoing()) == targets(before)
