"""Inferring how a collection is published from its base URL, its keys and a sample of its texts."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from storage.documents import Document
from storage.links import sites
from storage.links.sites import Page, Site, SiteSettings
from storage.markdown.slugs import Generator

_SAMPLED_BYTES = 16 * 1024
_HOME_PAGES = ("index.md", "_index.md", "index.markdown")

_HOSTS = {
    Generator.GITHUB: re.compile(r"(?:www\.)?(?:github|gitlab)\.com/|[^/]+/.+/blob/"),
    Generator.OBSIDIAN: re.compile(r"(?:[\w-]+\.)?obsidian\.md/"),
}


class _Signs(NamedTuple):
    """What suggests a generator. Each sign counts for the share of the documents that show it."""

    key: re.Pattern[str] | None
    fields: frozenset[str]
    text: re.Pattern[bytes]


_SIGNS = {
    Generator.MKDOCS: _Signs(
        None,
        frozenset(("hide", "template")),
        re.compile(rb'^(?:(?:!!!|\?\?\?\+?) \w|=== "|--8<--|::: \w+\.\w|/// \w)', re.M),
    ),
    Generator.HUGO: _Signs(
        re.compile(r"(?:\A|/)_index\.[^/]+\Z|\Acontent/"),
        frozenset(("weight", "linkTitle", "linktitle", "cascade", "lastmod", "publishDate")),
        re.compile(rb"\{\{[<%]|\A\+\+\+"),
    ),
    Generator.JEKYLL: _Signs(
        re.compile(r"(?:\A|/)_posts/"),
        frozenset(("layout", "nav_order", "redirect_from", "has_children")),
        re.compile(rb"\{\{ ?site\.|\{%-? ?(?:link|post_url|highlight|include_relative) "),
    ),
    Generator.DOCUSAURUS: _Signs(
        re.compile(r"\.mdx\Z|(?:\A|/)versioned_docs/|/docusaurus-plugin-"),
        frozenset(("sidebar_position", "sidebar_label", "hide_table_of_contents")),
        re.compile(
            rb"^:::(?:note|tip|info|warning|caution|danger)|from ['\"]@(?:theme|site)/", re.M
        ),
    ),
    Generator.OBSIDIAN: _Signs(
        None,
        frozenset(("publish", "cssclasses")),
        re.compile(rb"(?<![\w`\]])\[\[[^\s\d\[\]\"'{:-][^\[\]\n,]{0,200}\]\](?!\r?\n\w+ ?=)"),
    ),
}
"""MkDocs comes first, and so is chosen for plain Markdown."""

_UNICODE_ANCHOR = re.compile(rb"\]\([^\s():#]{0,200}#[\w-]{0,200}(?:[\x80-\xff]|%[C-Fc-f])")
_INTERNAL_URL = re.compile(
    rb"(?:\]\(|^permalink: *|^ *- (?=/))[^\s():#]{0,300}?(?:\{\{[^{}]{1,30}\}\}[^\s():#]{0,300})?"
    rb"(?:(?<=\w)(/)|\.html)(?=[\s)#])",
    re.M,
)


def infer_site(
    base_url: str, settings: SiteSettings, pages: Sequence[Page], sample: Sequence[Document]
) -> Site:
    """Complete the settings, from pages without their meta and from a few whole documents."""
    keys = [page.key.lstrip("/") for page in pages]
    texts = [(document.body or b"")[:_SAMPLED_BYTES] for document in sample]
    generator, root, default_lang, directory_urls, permalinks, _ = settings
    generator = generator or _infer_generator(keys, sample, texts)
    if root is None:
        root = _infer_root(generator, base_url, keys)
    if default_lang is None:
        default_lang = _infer_default_language(pages, root)
    if directory_urls is None and generator in (Generator.JEKYLL, Generator.JEKYLL_KRAMDOWN):
        slashes = [bool(slash) for text in texts for slash in _INTERNAL_URL.findall(text)]
        directory_urls = sum(slashes) * 2 > len(slashes)
    return Site(generator, root, default_lang, directory_urls, permalinks or {})


def generator_at(base_url: str) -> Generator | None:
    """Return the generator of a service that publishes Markdown itself, if the URL is on one."""
    location = base_url.partition("://")[2]
    return next((generator for generator, host in _HOSTS.items() if host.match(location)), None)


def _infer_generator(
    keys: Sequence[str], sample: Sequence[Document], texts: Sequence[bytes]
) -> Generator:
    def score(generator: Generator) -> float:
        key, fields, text = _SIGNS[generator]
        # A few such keys are as telling as many, since a site has one `_index.md` for each folder.
        by_key = sum(1 for name in keys if key.search(name)) / len(keys) if key and keys else 0
        shown = sum(not fields.isdisjoint(document.meta) for document in sample)
        shown += sum(1 for sampled in texts if text.search(sampled))
        return min(by_key * 10, 1) + shown / max(len(sample), 1)

    likeliest = max(_SIGNS, key=score)
    if likeliest is Generator.MKDOCS and any(map(_UNICODE_ANCHOR.search, texts)):
        return Generator.MKDOCS_UNICODE
    return likeliest


def _infer_root(generator: Generator, base_url: str, keys: Sequence[str]) -> str:
    """Return the generator's usual folder, if it has the home page or most of the documents."""
    known = set(keys)
    if not known.isdisjoint(_HOME_PAGES):
        return ""
    counts = Counter[str]()
    for name in sites.URL_RULES[generator].roots:
        # Docusaurus keeps `docs/` in its URLs, so it is the root only if the base URL has it.
        is_route = generator is Generator.DOCUSAURUS and name == "docs/"
        if not is_route or urlsplit(base_url).path.endswith(f"/{name}"):
            counts.update(filter(None, (sites.prefix_through(name, key) for key in keys)))
    for root, count in counts.most_common():
        if count * 2 > len(keys) or any(root + name in known for name in _HOME_PAGES):
            return root
    return ""


def _infer_default_language(pages: Sequence[Page], root: str) -> str:
    """Return English or else the commonest language, or "" if its keys do not name it."""
    inside = (page for page in pages if page.key.startswith(root))
    counts = Counter(
        sites.split_language(page.key[len(root) :], page.lang)[0].lower() for page in inside
    )
    if counts["en"] > 2 * counts[""]:
        return "en"
    return "" if counts[""] * 4 >= max(counts.values(), default=0) else counts.most_common(1)[0][0]
