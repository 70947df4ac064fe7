"""Vaults rendered by the real daemon, among them every note of Obsidian's own help."""

import re
import subprocess
import urllib.request
from urllib.error import HTTPError
from urllib.parse import urlencode, urljoin

import pytest
from bs4 import BeautifulSoup

from tests.support.console import CLOSED, PASSWORD
from tests.support.sample_images import png
from tests.support.waiting import eventually_sync

RAW_SYNTAX = re.compile(
    r"\[\[|\]\]|\]\(|\[!\w|%%|==\S|\$\$|\$\\|\^\[|\[\^|^\[[ x]\] |(?<!\S)\^[\w-]+$|```|\ufdd0", re.M
)
ESCAPED_WIKILINK = re.compile(r"\\\[\\?\[([^\\\]]+)")


def test_no_note_has_raw_syntax_a_missing_picture_or_a_dead_link(outside_data, workspace, tmp_path):
    archive = outside_data / "corpus" / "obsidian-help.tar.xz"
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    vault = tmp_path / "obsidian-help"
    keys = sorted(path.relative_to(vault).as_posix() for path in vault.rglob("*.md"))
    files = {path.name.lower() for path in vault.rglob("*")}
    assert len(keys) == 173
    workspace.run("import", str(vault), "--collection", "vault")
    daemon = workspace.serve()

    faults, pictures = [], {}
    for key in keys:
        address, text = {"collection": "vault", "key": key}, (vault / key).read_text()
        page = BeautifulSoup(daemon.rest("render", contentMd=text, **address)["html"], "lxml")
        links = daemon.rest(f"links?{urlencode(address)}&kind=outgoing&limit=1000")["outgoing"]
        shown = {
            element.get("data-key") or element["data-attachment"]
            for element in page.select("[data-key], [data-attachment]")
        }
        unseen = "".join(re.findall(r"(?s)\A---.*?\n---|%%.*?%%|<!--.*?-->", text))
        faults += [
            (key, "lacks", link["target"])
            for link in links
            if link.get("toKey", key) not in {key, *shown} and link["target"] not in unseen
        ]
        resolved = {link["target"] for link in links if "toKey" in link}
        for dead in page.select(".md-dead-link, .md-missing"):
            target = dead.get("title", "").removeprefix("Not found: ")
            if not target or target in resolved or target.split("#")[0].lower() in files:
                faults.append((key, "dead", str(dead)))
        faults += [(key, "error", error.text) for error in page.select(".md-error")]
        for picture in page.select("img[data-attachment]"):
            pictures[picture["data-attachment"]] = picture["src"]
        for code in page.select("pre, code"):
            code.clear()
        prose = page.text
        for name in ESCAPED_WIKILINK.findall(text):
            prose = prose.replace(f"[[{name}]]", "")
        faults += [(key, "raw", line) for line in prose.splitlines() if RAW_SYNTAX.search(line)]
    assert faults == []
    assert len(pictures) > 100
    for key, path in pictures.items():
        with urllib.request.urlopen(urljoin(daemon.rest_url, path)) as served:
            assert served.read() == (vault / key).read_bytes()


def test_a_render_shows_nothing_that_its_caller_cannot_read(workspace):
    files = {"a.md": "![[shown.png]]", ".gitignore": "hidden/", "hidden/Diary.md": "Secret"}
    files |= {name: png(1, 1) for name in ("shown.png", "hidden/b.png", "private/unlinked.png")}
    workspace.write({f"vault/{name}": content for name, content in files.items()})
    daemon = workspace.serve("--watch", "vault=vault", **CLOSED)
    admin = daemon.rest("auth/login", username="admin", password=PASSWORD)["token"]
    eventually_sync(
        lambda: daemon.rest("stats", admin)["collections"][0]["folder"]["state"] == "watching"
    )
    daemon.rest("add", admin, collection="other", key="Plan.md", contentMd="Secret")
    daemon.rest("auth/register", admin, username="reader", password=PASSWORD)
    daemon.rest("auth/permissions", admin, username="reader", collection="vault", read=True)
    reader = daemon.rest("auth/login", username="reader", password=PASSWORD)["token"]

    text = "![[a]] ![[Diary]] ![[b.png]] ![[unlinked.png]] ![[Plan]] ![](../other/Plan.md)"
    html = daemon.rest("render", reader, collection="vault", contentMd=text)["html"]
    assert re.findall('data-attachment="(.*?)"', html) == ["shown.png"]
    assert html.count("md-missing") == 5
    with pytest.raises(HTTPError, match="403"):
        daemon.rest("render", reader, collection="other", contentMd=text)
