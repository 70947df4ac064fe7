"""On generated sites, links, anchors and citations agree with what Hugo and MkDocs build."""

import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from importlib.util import find_spec
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from urllib.parse import unquote, urljoin, urlsplit

import pytest

from tests.support import site_generator
from tests.support.site_generator import BuiltPage

SITE = {"collection": "site"}
BASE_URL = "https://example.com"
MOVES = 6
MIN_HUGO_VERSION = (0, 155)

HUGO_FILES = {
    "hugo.toml": f"""
        baseURL = "{BASE_URL}/"
        disableKinds = ["taxonomy", "term", "rss", "sitemap"]
        refLinksErrorLevel = "WARNING"
        refLinksNotFoundURL = "/not-found/"
        markup.goldmark.renderer.unsafe = true
    """,
    "layouts/all.html": "{{ .Content }}",
    # Like most themes, this one turns the path of a Markdown file into its page's URL.
    "layouts/_markup/render-link.html": """
        {{- $href := .Destination }}{{ $url := urls.Parse $href }}
        {{- if strings.HasSuffix $url.Path ".md" }}
          {{- with site.GetPage (path.Join "/" .Page.File.Dir $url.Path) }}
            {{- $href = printf "%s#%s" .RelPermalink $url.Fragment }}
          {{- end }}
        {{- end -}}
        <a href="{{ $href | safeURL }}">{{ .Text }}</a>{{- "" -}}
    """,
}
MKDOCS_FILES = {
    "mkdocs.yml": """
        site_name: Site
        plugins: []
        theme: {name: null, custom_dir: theme}
        markdown_extensions: [admonition, attr_list]
    """,
    "theme/main.html": "{{ page.content }}",
}


class PageReader(HTMLParser):
    """Collects the IDs, unique words and links of one built page, or where it redirects to."""

    def __init__(self, url):
        super().__init__()
        self.page = BuiltPage(url, set(), {}, {}, [])
        self.name = self.redirect = self._anchor = self._href = None

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        if "id" in attributes:
            self.page.ids.add(attributes["id"])
        if tag == "h2":
            self._anchor = attributes["id"]
        elif tag == "a":
            self._href = attributes["href"]
        elif attributes.get("http-equiv") == "refresh":
            self.redirect = unquote(urlsplit(attributes["content"].partition("url=")[2]).path)

    def handle_data(self, data):
        if word := re.fullmatch(r"(page|section|link)\d+", data.strip()):
            if word[1] == "page":
                self.name = word[0]
            elif word[1] == "section":
                self.page.sections[word[0]] = self._anchor
            else:
                self.page.links[word[0]] = self._href


def find_hugo():
    if not (command := shutil.which("hugo")):
        pytest.skip("needs Hugo, and there is no hugo on PATH")
    version = re.search(r"v(\d+)\.(\d+)", subprocess.check_output([command, "version"], text=True))
    if tuple(map(int, version.groups())) < MIN_HUGO_VERSION:
        pytest.skip(f"needs Hugo {'.'.join(map(str, MIN_HUGO_VERSION))}, and has {version[0]}")
    return command


@pytest.fixture(params=["hugo", "mkdocs"])
def generator(request):
    return request.param


@pytest.fixture
def build(generator, tmp_path):
    """A function that builds a site from texts, and returns each key's `BuiltPage`."""
    if generator == "hugo":
        command = [find_hugo(), "--cacheDir", tmp_path / "cache", "--destination", "built"]
        config, content = HUGO_FILES, "content"
    elif find_spec("mkdocs"):
        command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", "built"]
        config, content = MKDOCS_FILES, "docs"
    else:
        pytest.skip("needs MkDocs, which is not installed")

    def build(texts):
        root = Path(mkdtemp(dir=tmp_path))
        for path, text in (config | {f"{content}/{key}": texts[key] for key in texts}).items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text, encoding="utf-8")
        process = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stdout + process.stderr
        return read_site(root / "built", texts)

    return build


def read_site(folder, texts):
    readers = []
    for path in sorted(folder.rglob("index.html")):
        readers.append(PageReader(f"/{path.relative_to(folder)}".removesuffix("index.html")))
        readers[-1].feed(path.read_text(encoding="utf-8"))
    for reader in readers:
        reader.page.aliases.extend(
            other.page.url for other in readers if other.redirect == reader.page.url
        )
    pages = {reader.name: reader.page for reader in readers}
    return {key: pages[re.search(r"page\d+", text)[0]] for key, text in texts.items()}


def follow_links(built):
    """Map each link's text to the key that a browser would reach, and to what it would miss."""
    keys = {url: key for key, page in built.items() for url in (page.url, *page.aliases)}
    followed = {}
    for page in built.values():
        for name, href in page.links.items():
            url = urlsplit(urljoin(BASE_URL + page.url, href))
            key = keys.get(unquote(url.path).removesuffix("index.html").rstrip("/") + "/")
            if key is None:
                followed[name] = (None, "document")
            else:
                has_anchor = unquote(url.fragment) in {"", "top", *built[key].ids}
                followed[name] = (key, None if has_anchor else "anchor")
    return followed


async def read_texts(client):
    documents = await client.ok("search", **SITE)
    return {document["key"]: document["contentMd"] for document in documents}


async def assert_links_agree(client, texts, followed):
    names = {key: site_generator.link_lines(text) for key, text in texts.items()}
    assert sum(map(len, names.values())) == len(followed)

    def written(key, line):
        return key, texts[key].split("\n")[line - 1]

    expected = {
        written(key, line): followed[name] for key in names for line, name in names[key].items()
    }
    for kind in ("outgoing", "broken"):
        listed = await client.tool("get_links", **SITE, kind=kind, limit=1000)
        ours = {
            (written(link["key"], link["line"]), (link.get("to_key"), link.get("missing")))
            for link in listed[kind]
        }
        assert ours == {
            (link, end) for link, end in expected.items() if kind == "outgoing" or end[1]
        }


async def assert_citations_agree(client, random, built):
    for key, page in built.items():
        whole = await client.ok("get", **SITE, key=key)
        assert unquote(whole["url"]) == BASE_URL + page.url
        assert (await client.ok("get", **SITE, key=whole["url"]))["key"] == key
        for alias in page.aliases:
            assert (await client.ok("get", **SITE, key=BASE_URL + alias))["key"] == key
        for word, anchor in random.sample(list(page.sections.items()), 3):
            url = (await client.tool("full_text_search", **SITE, query=f'"{word}"'))["results"][0][
                "url"
            ]
            assert unquote(url) == f"{BASE_URL}{page.url}#{anchor}"
            cited = await client.tool("get_document", **SITE, key=url)
            assert (cited["key"], cited["url"]) == (key, url)
            # Hugo can give two headings one anchor, and a browser then goes to the first.
            first = next(other for other in page.sections if page.sections[other] == anchor)
            assert re.findall(r"section\d+", cited["content_md"]) == [first]


@pytest.mark.parametrize("seed", range(2))
async def test_links_and_citations_agree_with_the_built_site(client, generator, build, seed):
    random = Random(seed)
    is_configured = seed % 2 == 0  # Only then must an anchor be exact.
    pages = site_generator.generate_pages(random, generator)
    texts = site_generator.add_links(
        random, generator, pages, build(pages), with_near_misses=is_configured
    )
    config = {"baseUrl": BASE_URL} | ({"generator": generator} if is_configured else {})
    await client.rest("collection-config", SITE | config, method="PUT")
    documents = [{"key": key, "contentMd": text} for key, text in texts.items()]
    await client.ok("add-batch", **SITE, documents=documents)

    built = build(texts)
    before = follow_links(built)
    assert {missing for _, missing in before.values()} == {None, "anchor", "document"}
    await assert_links_agree(client, texts, before)
    await assert_citations_agree(client, random, built)

    # The pages of folders stay, since Hugo builds nothing under a folder that has an `index.md`.
    moved = {key: key for key in texts}
    for number, old in enumerate(random.sample(list(texts)[-8:], MOVES)):
        moved[old] = site_generator.random_key(
            random, f"{random.choice(site_generator.NAMES)}{number}"
        )
        await client.tool("move_document", **SITE, key=old, new_key=moved[old])

    texts = await read_texts(client)
    built = build(texts)
    after = follow_links(built)
    assert after == {name: (moved.get(key), missing) for name, (key, missing) in before.items()}
    await assert_links_agree(client, texts, after)
    await assert_citations_agree(client, random, built)
