"""Link targets: the names and URLs of a document, and the site that it seems to belong to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

from storage.analysis.translations import Marker, matches_langs, possible_markers, translation_key
from storage.documents import Document, Meta
from storage.links import paths, sites
from storage.links.sites import URL_RULES, Page, Site, SiteSettings
from storage.markdown.slugs import Generator

_GENERATOR_FIELDS = {
    Generator.JEKYLL: ("layout", "permalink", "redirect_from"),
    Generator.DOCUSAURUS: ("sidebar_position", "sidebar_label", "id"),
    Generator.HUGO: ("weight", "linkTitle", "url", "slug"),
}
"""The meta fields that suggest each generator."""
_GENERATOR_KEYS = {
    Generator.JEKYLL: re.compile(r"(?:\A|/)_[^/]+/"),
    Generator.DOCUSAURUS: re.compile(r"\.mdx\Z|(?:\A|/)(?:website|versioned_docs)/"),
    Generator.HUGO: re.compile(r"(?:\A|/)content/"),
}
_GENERATORS = (Generator.MKDOCS, Generator.HUGO, Generator.JEKYLL, Generator.DOCUSAURUS)
"""The generators that are tried when a site's own is unknown."""

_CONTENT_ROOTS = ("content", "docs", "pages", "src", "source", "site", "website")
"""The folders that a site's URLs may start in."""
_MAX_ROOTS = 6
_SECTIONS = ("docs", "blog", "versioned_docs")
"""The folders that a site's URLs may start with."""

_POST_SECTIONS = ("posts", "post", "blog", "news", "articles")
_POST_URL = re.compile(
    r"(?P<prefix>(?:/(?!\d{4}/)[^/:]++(?=/.)){0,3}+)(?P<dates>(?:/\d{4}(?:/\d\d(?=/)){0,2})?)"
    r"/[^/]+?(?P<ending>/|\.html|)"
)

_ALIAS_FIELDS = ("aliases", "alias")
_NAMING_FIELDS = frozenset(
    {"url", "slug", "permalink", "id", "redirect_from", "redirects.from", *_ALIAS_FIELDS}
)
_PLAIN_NAME = re.compile(r"[a-z][a-z\d_-]*")
"""A file name that every generator puts in a URL as it is."""

_FIELDS = {*sites.URL_FIELDS, *_ALIAS_FIELDS, "title"}.union(*_GENERATOR_FIELDS.values())
_META_FIELDS = frozenset({form for name in _FIELDS for form in (name, name.title(), name.upper())})


def select_meta(meta: Meta) -> Meta:
    """Return the fields that link resolution reads."""
    return {name: values for name, values in meta.items() if name in _META_FIELDS}


class View(NamedTuple):
    """A key as it is, or without the folder or suffix that names its language."""

    key: str
    language: str = ""


@dataclass(frozen=True)
class LinkTarget:
    """A document at either end of a link, or an attachment, which has the number 0."""

    number: int
    key: str
    lang: str
    meta: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)

    @classmethod
    def from_document(cls, document: Document) -> Self:
        return cls(document.number, document.key, document.lang, select_meta(document.meta))

    @cached_property
    def _marker(self) -> Marker | None:
        markers = possible_markers(self.key.lstrip("/"))
        own = (marker for marker in markers if matches_langs(self.lang, [marker.lang]))
        # `how-to.md` and `user_id.md` end in language codes by chance.
        likely = (marker for marker in markers if marker.scope not in ("-", "_"))
        return next(own, None) or next(likely, None)

    @cached_property
    def neutral(self) -> View:
        """The view that the page shares with its translations."""
        key, marker = self.key.lstrip("/"), self._marker
        return View(translation_key(key, marker.lang), marker.lang) if marker else View(key)

    @cached_property
    def views(self) -> tuple[View, ...]:
        """The page's views, starting with the one that its relative URLs are most like."""
        literal = View(self.key.lstrip("/"))
        if not self._marker:
            return (literal,)
        is_suffix = paths.folder_of(literal.key) == paths.folder_of(self.neutral.key)
        return (self.neutral, literal) if is_suffix else (literal, self.neutral)

    @property
    def is_translation(self) -> bool:
        """Whether the language in the key is the document's own, and so not a coincidence."""
        return self._marker is not None and matches_langs(self.lang, [self._marker.lang])

    @cached_property
    def aliases(self) -> set[str]:
        """The other names that a wikilink may use, folded."""
        aliases = {paths.fold(alias) for name in _ALIAS_FIELDS for alias in self.meta.get(name, ())}
        if "___" in self.key:  # Logseq keeps the page `a/b` in `a___b.md`.
            aliases.add(paths.file_name(self.key).replace("___", "/"))
        return aliases

    @cached_property
    def url_generators(self) -> set[Generator]:
        """The generators under which the meta sets the page's URL. It is empty if none does."""
        page = self._page(self.neutral)
        generators = {
            generator
            for generator in _GENERATORS
            if any(map(page.value, URL_RULES[generator].path_fields))
        }
        is_post = "/_posts/" in f"/{self.key}"
        return {Generator.JEKYLL} if generators and is_post else generators

    @cached_property
    def names(self) -> set[str]:
        """The link names that the document is found by: see `paths.link_name`."""
        names = {paths.page_name(alias) for alias in self.aliases}
        if title_path := sites.title_path(self._page(self.neutral)):
            names.add(paths.page_name(title_path))
        for view in self.views:
            names |= {paths.file_name(view.key), name := paths.page_name(view.key)}
            is_plain = _PLAIN_NAME.fullmatch(name) and not paths.is_folder(view.key)
            if not is_plain or not _NAMING_FIELDS.isdisjoint(map(str.lower, self.meta)):
                page = self._page(view)
                urls = (*sites.possible_paths(page), *sites.possible_alias_paths(page))
                names.update(map(paths.page_name, urls))
        return names

    def url(self, view: View, site: Site) -> str | None:
        return sites.url_path(self._page(view), site)

    def redirects(self, view: View, site: Site) -> list[str]:
        return sites.alias_paths(self._page(view), site)

    def _page(self, view: View) -> Page:
        # A view has already dealt with the language, so the page is given none.
        return Page(view.key, "", self.meta)


class Layout(NamedTuple):
    """What the keys around a document, and its meta, show about how it is published."""

    sites: tuple[Site, ...]
    """The ways in which it may be published, likeliest first."""
    roots: tuple[str, ...]
    generator: Generator | None
    """The generator, if it is certain."""
    is_site: bool
    """Whether it seems to be published at all, unlike a note or a repository's README."""
    is_strict: bool
    """Whether a Markdown link must have the whole path, and not only its end, as in Obsidian."""


def infer_layout(
    page: LinkTarget, index_keys: Sequence[str], configured: Generator | None, stated: SiteSettings
) -> Layout:
    """Infer a layout from the `index` and `_index` pages in a page's folders, outermost first.

    A `configured` generator is the only one that is tried. A `stated` one is tried first, since a
    repository with a generator's file also holds Markdown that is read elsewhere.
    """
    key = page.neutral.key
    home = paths.ancestors(index_keys[0])[-1] if index_keys else None
    is_hugo = any(paths.file_name(index) == "_index" for index in index_keys)
    generator = configured or (Generator.HUGO if is_hugo else None)
    suggested = [
        candidate
        for candidate, pattern in _GENERATOR_KEYS.items()
        if pattern.search(key) or any(name in page.meta for name in _GENERATOR_FIELDS[candidate])
    ]
    stated_roots = [stated.root] if stated.root is not None and key.startswith(stated.root) else []
    roots = tuple(dict.fromkeys([*stated_roots, *_find_roots(key, home, generator)]))[:_MAX_ROOTS]
    if generator in (Generator.GITHUB, Generator.OBSIDIAN):
        return Layout((), ("",), generator, False, generator is Generator.GITHUB)
    likeliest = filter(stated.describes, _GENERATORS) if stated.generator else ()
    candidates = [generator] if generator else dict.fromkeys([*likeliest, *suggested, *_GENERATORS])
    possible = tuple(site for each in candidates for site in _sites_under(each, roots, stated))
    is_site = generator is not None or home is not None or "title" in page.meta
    is_docs_site = f"/{home}".endswith("/docs/") and Generator.DOCUSAURUS not in suggested
    is_strict = is_docs_site if generator is None else generator is not Generator.DOCUSAURUS
    return Layout(possible, roots, generator, is_site, is_strict)


def _sites_under(generator: Generator, roots: Sequence[str], stated: SiteSettings) -> list[Site]:
    if not stated.describes(generator):
        stated = SiteSettings()
    styles = [stated.directory_urls]
    if stated.directory_urls is None and generator.startswith(Generator.JEKYLL):
        styles.append(True)  # Many Jekyll sites choose pretty URLs.
    return [
        Site(generator, root, directory_urls=style, permalinks=stated.permalinks or {})
        for style in styles
        for root in roots
    ]


def infer_post_sites(path: str, layout: Layout) -> Iterator[Site]:
    """Yield the sites whose configured pattern for posts could have given an absolute URL."""
    if not (url := _POST_URL.fullmatch(path)):
        return
    dates = "".join(("/:year", "/:month", "/:day")[: url["dates"].count("/")])
    if not dates and url["prefix"].strip("/") not in ("", *_POST_SECTIONS):
        return
    start = url["prefix"] + dates
    for site in layout.sites:
        if site.generator is Generator.HUGO and dates:
            for pattern in (f"{start}/:slugorfilename/", f"{start}/:title/"):
                yield site._replace(permalinks=dict.fromkeys(_POST_SECTIONS, pattern))
        elif site.generator.startswith(Generator.JEKYLL) and site.directory_urls is None:
            yield site._replace(permalinks={"posts": f"{start}/:title{url['ending']}"})


def _find_roots(key: str, home: str | None, generator: Generator | None) -> Iterator[str]:
    """Yield the folders above a key at which its site's URLs may start."""
    folders = paths.ancestors(key)
    if generator is Generator.HUGO:
        content = next((folder for folder in folders if f"/{folder}".endswith("/content/")), None)
        if content and content.startswith(home or "") and home != "":
            yield content
            return
    yield ""
    for parent, folder in pairwise(folders):
        name = folder[len(parent) : -1]
        if parent == home:  # No site starts below its home page.
            return
        if name.startswith("_"):  # A Jekyll collection is at the top of its site.
            yield parent
            return
        if name in _SECTIONS:
            yield parent
        if name in _CONTENT_ROOTS or folder == home:
            yield folder
