"""Seeded Hugo and MkDocs sites with awkward names and headings, and links in every style.

Each page, section and link contains a unique word, by which it is recognized in the built HTML.
"""

import json
import posixpath
import re
import unicodedata
from itertools import count
from typing import NamedTuple
from urllib.parse import quote

HEADINGS = [
    *["Install", "Install", "Install", "Install 1", "Install_1", "1. First step", "Version 1.2"],
    *["What's new?", "C++ & C#", "Input/output", "Before -- after", "A - B", "Wait...", "???"],
    *["The `--force` flag", "**Bold** and *thin*", "A [link](https://example.com/x) inside"],
    *["Fish &amp; chips", "Escaped \\* star", "snake_case_name", "Closed ##", "🚀 Launch"],
    *["हिन्दी में स्थापना", "การติดตั้ง", "বাংলা লিপি", "設定、詳細", "Größe ändern", "Установка"],
    *["Café crème", unicodedata.normalize("NFD", "Café crème"), "Named {#custom}", "Custom"],
]
FOLDERS = ["guide", "guide/deep", "Reference", "release notes"]
NAMES = ["setup", "FAQ", "v1.2", "two words", "déjà", "設定", "api_keys", "01-intro", "tips", "cli"]

_LINK = re.compile(r"\[(link\d+)\]|>(link\d+)<")


class BuiltPage(NamedTuple):
    """A page of a built site."""

    url: str
    """Its decoded path from the site's root."""
    ids: set[str]
    sections: dict[str, str]
    """The anchor of the last heading before each section's word."""
    links: dict[str, str]
    """Each link's `href`, by its text."""
    aliases: list[str]


def generate_pages(random, generator):
    """Return the text of each key, as yet without links."""
    index = "_index.md" if generator == "hugo" else "index.md"
    keys = [index, *(f"{folder}/{index}" for folder in FOLDERS)]
    if generator == "mkdocs":
        keys[2] = keys[2].replace("index", "README")
    for name in random.sample(NAMES, 8):
        keys.append(random_key(random, name))
    numbers = count()
    return {
        key: _front_matter(random, generator, key, number) + _body(random, number, numbers)
        for number, key in enumerate(keys)
    }


def random_key(random, name):
    path = posixpath.join(random.choice(["", *FOLDERS]), name)
    return f"{path}/index.md" if random.random() < 0.25 else f"{path}.md"


def add_links(random, generator, texts, built, *, with_near_misses):
    """Append links to each text, some of them broken. `built` has each key's `BuiltPage`."""
    numbers, linked = count(), {}
    for source, text in texts.items():
        lines = []
        for target in random.choices(list(texts), k=8):
            anchors = [*built[target].sections.values(), "no-such-anchor"]
            if with_near_misses:
                anchors.append(anchors[0].upper())
            anchor = f"#{random.choice(anchors)}" if random.random() < 0.6 else ""
            page = built[target]
            if random.random() < 0.1:
                target, page = "guide/absent.md", page._replace(url="/guide/absent/", aliases=[])
            destinations = _destinations(random, generator, source, built[source], target, page)
            style = random.choice(list(destinations))
            destination = destinations[style].replace("ANCHOR", anchor)
            lines.append(_wrap(random, generator, style, f"link{next(numbers)}", destination))
        linked[source] = "\n\n".join([text, *lines]) + "\n"
    return linked


def link_lines(text):
    """Map the line of each link's destination to the link's text."""
    lines = {
        found[1] or found[2]: number
        for number, line in enumerate(text.split("\n"), 1)
        if (found := _LINK.search(line))
    }
    return {number: name for name, number in lines.items()}


def _front_matter(random, generator, key, number):
    fields = {"title": f"Page {number}"}
    if generator == "hugo" and not key.endswith("_index.md"):
        own_path = [{}, {}, {}, {"slug": f"Slug {number}"}, {"url": f"/Fixed/at-{number}/"}]
        fields |= random.choice(own_path)
        fields |= random.choice([{}, {"aliases": [f"/old/place-{number}/", f"former-{number}"]}])
    if generator == "hugo" and random.random() < 0.3:
        return "".join(["+++\n", *_assignments(fields, " = "), "+++\n"])
    return "".join(["---\n", *_assignments(fields, ": "), "---\n"])


def _assignments(fields, sign):
    return [f"{name}{sign}{json.dumps(value)}\n" for name, value in fields.items()]


def _body(random, page_number, numbers):
    blocks = [f"page{page_number}"]
    for heading in random.sample(HEADINGS, 9):
        decoys = [f"> ## {heading.partition(' {')[0]}", "```\n## Install\n```", "<h3>Install</h3>"]
        blocks += [*random.sample(decoys, random.choice([0, 0, 1])), f"## {heading}"]
        blocks.append(f"section{next(numbers)}")
    return "\n" + "\n\n".join(blocks)


def _destinations(random, generator, source, source_page, target, page):
    """Return the ways to write a link, by style. `ANCHOR` stands where its anchor goes."""
    by_file = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{source}"))
    by_url = posixpath.relpath(page.url, source_page.url)
    paths = {
        "file": quote(by_file),
        "dotted file": quote(by_file if by_file.startswith(".") else f"./{by_file}"),
        "absolute": quote(page.url),
        "absolute without a slash": quote(page.url.rstrip("/") or "/"),
        "index.html": quote(f"{page.url}index.html"),
        "relative": quote(f"{by_url}/"),
    }
    if page.aliases:
        paths["alias"] = quote(random.choice(page.aliases))
    if source == target:
        paths["same page"] = ""
    destinations = {style: f"{path}ANCHOR" for style, path in paths.items()}
    if generator == "hugo":
        destinations["relref"] = f'{{{{< relref "{by_file}ANCHOR" >}}}}'
        destinations["ref"] = f'{{{{< ref "/{target}ANCHOR" >}}}}'
        bare = re.sub(r"/_?index\.md\Z|\.md\Z", "", f"/{target}") or "/"
        if "." not in bare:
            destinations["bare relref"] = f'{{{{% relref "{bare}ANCHOR" %}}}}'
    return destinations


def _wrap(random, generator, style, name, destination):
    if destination == "":
        destination = "#top"
    link = f"[{name}]({destination})"
    forms = [link, link, f"- {link}", f"> {link}", f"| a |\n|---|\n| {link} |"]
    if "ref" not in style:
        forms += [f"[{name}]\n\n[{name}]: {destination}", f'[{name}]({destination} "Title")']
    if "file" not in style:  # Neither generator converts a file's path in HTML.
        forms.append(f'<a href="{destination}">{name}</a>')
    if generator == "mkdocs":
        forms.append(f"!!! note\n\n    {link}")
    return random.choice(forms)
