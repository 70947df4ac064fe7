"""Every note of Obsidian's own help vault, rendered by the real daemon."""

import re
import subprocess
from urllib.parse import urlencode

from bs4 import BeautifulSoup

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

    faults, pictures = [], 0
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
        pictures += len(page.select("img[data-attachment]"))
        for code in page.select("pre, code"):
            code.clear()
        prose = page.text
        for name in ESCAPED_WIKILINK.findall(text):
            prose = prose.replace(f"[[{name}]]", "")
        faults += [(key, "raw", line) for line in prose.splitlines() if RAW_SYNTAX.search(line)]
    assert faults == []
    assert pictures > 250
