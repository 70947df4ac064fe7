"""The URL paths at which each site generator publishes a document, without I/O.

A URL path here starts with `/`, is relative to the site's base URL, and is not percent-encoded.
"""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from storage.analysis.translations import matches_langs
from storage.links.paths import without_extension
from storage.markdown.slugs import Generator

_PAGE_SUFFIX = re.compile(r"(?:/(?:_?index|readme))?(?:\.html?)?\Z")
_DATED_NAME = re.compile(r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<title>.+)")
_DATE = re.compile(r"(?P<year>\d{4})-(?P<month>\d\d?)-(?P<day>\d\d?)")
_NUMBER_PREFIX = re.compile(r"\A(?!\d+[-_.]\d)\d+\s*+[-_.]++\s*+(?=[^-_.\s])")
"""Docusaurus orders pages by a prefix, as in `01-intro`. A date or a version is not one."""
_DOCUSAURUS_FOLDER = re.compile(
    r"i18n/(?P<lang>[^/]+)/docusaurus-plugin-content-(?P<plugin>docs|blog|pages)/"
    r"(?:current/|version-(?P<translated_version>[^/]+)/)?"
    r"|versioned_docs/version-(?P<version>[^/]+)/|(?P<folder>docs|blog|src/pages)/"
)
_PLACEHOLDER = re.compile(r":([a-z_]+)")
_MAX_PLACEHOLDERS = 16
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_NOT_IN_POST_TITLES = re.compile(r"[^\w.~!$&'()+,;=@]+")
_JEKYLL_STYLES = {
    "date": "/:categories/:year/:month/:day/:title:output_ext",
    "pretty": "/:categories/:year/:month/:day/:title/",
    "none": "/:categories/:title:output_ext",
}


class Page(NamedTuple):
    """What a document's URL depends on."""

    key: str
    lang: str
    meta: Mapping[str, Sequence[str]]

    def values(self, name: str) -> Sequence[str]:
        """Return a meta field's values. Hugo ignores the case of names."""
        found = self.meta.get(name) or self.meta.get(name.title()) or self.meta.get(name.upper())
        return found or ()

    def value(self, name: str) -> str:
        """Return a field's first value. A whole URL there names a source, as in a web clipping."""
        value = next(iter(self.values(name)), "").strip()
        return "" if "://" in value else value


class Site(NamedTuple):
    """How a collection is published."""

    generator: Generator
    root: str = ""
    """The prefix of the keys that are published, such as `content/`."""
    default_lang: str = "en"
    """The language whose pages have no language in their paths."""
    directory_urls: bool | None = None
    """Whether a page is at `a/` rather than `a.html`. None stands for the generator's default."""
    permalinks: Mapping[str, str] = {}
    """The pattern of the paths in a Hugo section or a Jekyll collection, by its name."""


class SiteSettings(NamedTuple):
    """What a collection's config or a generator's own file states. The rest is None."""

    generator: Generator | None = None
    root: str | None = None
    default_lang: str | None = None
    directory_urls: bool | None = None
    permalinks: Mapping[str, str] | None = None
    base_url: str | None = None

    def with_defaults(self, defaults: "SiteSettings") -> "SiteSettings":
        stated = {name: value for name, value in self._asdict().items() if value is not None}
        return defaults._replace(**stated)

    def describes(self, generator: Generator) -> bool:
        """Whether the settings hold under a generator, or under a variant with the same URLs."""
        return self.generator is None or URL_RULES[self.generator] is URL_RULES[generator]


def _github_path(page: Page, site: Site) -> str:
    return f"/{page.key}"


def _obsidian_path(page: Page, site: Site) -> str:
    return f"/{page.value('permalink').strip('/') or without_extension(page.key)}"


def _hugo_path(page: Page, site: Site) -> str:
    prefix, stem = _prefix_and_stem(page, site)
    if url := page.value("url"):
        path = url if url.startswith("/") else f"{prefix}/{url}"
        return path if posixpath.splitext(path)[1] else _as_directory(path)
    folder, name = posixpath.split(stem)
    is_section = name.lower() == "_index" or (not folder and name.lower() == "index")
    if is_section or name.lower() == "index":
        folder, name = posixpath.split(folder)
    if name and not is_section:
        if pattern := site.permalinks.get(folder.partition("/")[0].lower()):
            return prefix.lower() + _hugo_permalink(pattern, page, folder, name)
        name = page.value("slug") or name
    path = f"{prefix.lower()}/{_hugo_sanitize(posixpath.join(folder, name.strip('/')))}"
    return f"{path}.html" if site.directory_urls is False and name else _as_directory(path)


def _hugo_permalink(pattern: str, page: Page, folder: str, name: str) -> str:
    slug, title = page.value("slug"), page.value("title")
    values = {"section": folder.partition("/")[0], "sections": folder, "title": title}
    values |= {"slug": slug or title, "filename": name, "contentbasename": name}
    values |= dict.fromkeys(("slugorfilename", "slugorcontentbasename"), slug or name)
    if date := _DATE.match(page.value("date")):
        values |= _date_parts(date)
    return _as_directory(_hugo_sanitize(_expand(pattern, values)))


def _hugo_sanitize(path: str) -> str:
    """Lower a path, drop most of its punctuation, and turn each space into a hyphen."""
    kept = "".join(
        char
        for char in path.lower()
        if char in " ./_#+~-@" or char.isdecimal() or unicodedata.category(char)[0] in "LM"
    )
    return kept.replace(" ", "-")


def _mkdocs_path(page: Page, site: Site) -> str:
    prefix, stem = _prefix_and_stem(page, site)
    folder, name = posixpath.split(f"{prefix}/{stem}")
    if name in ("index", "README"):
        return _as_directory(folder)
    return f"{prefix}/{stem}{'.html' if site.directory_urls is False else '/'}"


def _docusaurus_path(page: Page, site: Site) -> str:
    stem, prefix, plugin = without_extension(page.key), "", "docs"
    if top := _DOCUSAURUS_FOLDER.match(stem):
        stem, plugin = stem[top.end() :], top["plugin"] or top["folder"] or plugin
        route = plugin if plugin in ("docs", "blog") else None
        parts = (top["lang"], route, top["version"] or top["translated_version"])
        prefix = "".join(f"/{part}" for part in parts if part)
    slug = page.value("slug")
    if plugin != "docs":
        stem = stem.removesuffix("/index")
        if plugin == "blog" and (post := _DATED_NAME.fullmatch(stem)):
            stem = "/".join(post.groups())
        return f"{prefix}/{slug.lstrip('/') or ('' if stem == 'index' else stem)}"
    if slug.startswith("/"):
        return prefix + slug
    *folders, name = stem.split("/")
    is_index = name.lower() in ("index", "readme", *(folder.lower() for folder in folders[-1:]))
    if page.value("parse_number_prefixes") != "false":
        *folders, name = (_NUMBER_PREFIX.sub("", part) for part in stem.split("/"))
    folder = _as_directory("/".join(["", *folders]))
    if is_index and not slug:
        return prefix + folder
    return prefix + _join(folder, slug or page.value("id") or name)


def _jekyll_path(page: Page, site: Site) -> str:
    stem = without_extension(page.key)
    *folders, name = stem.split("/")
    suffix = "/" if site.directory_urls else ":output_ext"
    values = {"path": "/".join(folders), "basename": name, "output_ext": ".html"}
    if "_posts" in folders and (post := _DATED_NAME.fullmatch(name)):
        template = site.permalinks.get("posts") or ("pretty" if site.directory_urls else "date")
        values |= _date_parts(_DATE.match(page.value("date")) or post)
        listed = [word for value in page.values("categories") for word in value.split()]
        categories = [*folders[: folders.index("_posts")], *page.values("category"), *listed]
        values["categories"] = "/".join(dict.fromkeys(map(str.lower, categories)))
        name = post["title"]
    elif stem.startswith("_") and folders:
        template = site.permalinks.get(folders[0][1:].lower(), f"/:collection/:path{suffix}")
        values |= {"collection": folders[0][1:], "path": stem.partition("/")[2]}
    else:
        # GitHub Pages makes a README without front matter its folder's index.
        is_index = name == "index" or (name.lower() == "readme" and not page.meta)
        template = "/:path/" if is_index else f"/:path/:basename{suffix}"
    title = _NOT_IN_POST_TITLES.sub("-", page.value("slug") or name).strip("-")
    slug = _NOT_ALPHANUMERIC.sub("-", title).strip("-").lower()
    values |= {"title": title, "slug": slug, "name": slug}
    template = page.value("permalink") or template
    return re.sub(r"/index\.html\Z", "/", _expand(_JEKYLL_STYLES.get(template, template), values))


def _expand(pattern: str, values: Mapping[str, str]) -> str:
    """Fill in a pattern such as `/:year/:slug/`. Only its first placeholders count."""
    path = _PLACEHOLDER.sub(
        lambda found: values.get(found[1], found[0]), pattern, _MAX_PLACEHOLDERS
    )
    return _join("/", path)


def _date_parts(date: re.Match[str]) -> dict[str, str]:
    return {part: date[part].zfill(2) for part in ("year", "month", "day")}


class _UrlRules(NamedTuple):
    path: Callable[[Page, Site], str]
    roots: tuple[str, ...] = ()
    """The folders of a repository in which the generator usually finds its pages."""
    path_fields: tuple[str, ...] = ()
    """The meta fields that replace the path that a key would give."""
    alias_fields: tuple[str, ...] = ()
    """The meta fields that list other paths, which redirect to the page."""
    unpublished: tuple[tuple[str, str], ...] = ()
    """The meta fields and values that keep a page off the site."""
    unpublished_keys: re.Pattern[str] | None = None
    """The keys of drafts, and of fragments that only other pages show."""


_MKDOCS = _UrlRules(_mkdocs_path, roots=("docs/",))
_JEKYLL = _UrlRules(
    _jekyll_path,
    roots=("docs/",),
    path_fields=("permalink",),
    alias_fields=("redirect_from",),
    unpublished=(("published", "false"),),
    unpublished_keys=re.compile(r"/_(?:drafts|includes|layouts|site)/|/_[^/]*\Z"),
)
URL_RULES = {
    Generator.HUGO: _UrlRules(
        _hugo_path,
        roots=("content/",),
        path_fields=("url", "slug"),
        alias_fields=("aliases",),
        unpublished=(("draft", "true"), ("headless", "true"), ("build.render", "never")),
        unpublished_keys=re.compile(r"/_includes/"),
    ),
    Generator.MKDOCS: _MKDOCS,
    Generator.MKDOCS_UNICODE: _MKDOCS,
    Generator.DOCUSAURUS: _UrlRules(
        _docusaurus_path,
        roots=("website/", "docs/"),
        path_fields=("slug",),
        unpublished=(("draft", "true"),),
        unpublished_keys=re.compile(r"/_"),
    ),
    Generator.JEKYLL: _JEKYLL,
    Generator.JEKYLL_KRAMDOWN: _JEKYLL,
    Generator.OBSIDIAN: _UrlRules(
        _obsidian_path,
        path_fields=("permalink",),
        alias_fields=("aliases",),
        unpublished=(("publish", "false"),),
    ),
    Generator.GITHUB: _UrlRules(_github_path),
}
_DISTINCT = (Generator.HUGO, Generator.MKDOCS, Generator.DOCUSAURUS, Generator.JEKYLL)
"""The generators whose paths differ by more than `comparable` ignores."""

URL_FIELDS = (
    *("url", "slug", "permalink", "id", "parse_number_prefixes"),
    *("date", "category", "categories", "aliases", "redirect_from"),
    *("redirects.from", "redirects.to"),
)
"""The meta fields that a page's paths depend on."""


def url_path(page: Page, site: Site) -> str | None:
    """Return a page's own URL path, or None if its key is outside the site's root."""
    key = page.key.lstrip("/")
    if not key.startswith(site.root):
        return None
    return URL_RULES[site.generator].path(page._replace(key=key[len(site.root) :]), site)


def alias_paths(page: Page, site: Site) -> list[str]:
    """Return the paths that redirect to a page."""
    fields = URL_RULES[site.generator].alias_fields
    aliases = [alias.strip() for field in fields for alias in page.values(field) if alias.strip()]
    if site.generator is Generator.OBSIDIAN:
        # Publish redirects from a note's name to its permalink.
        aliases.append(without_extension(page.key.lstrip("/")[len(site.root) :]))
    merged = _merged_pages(page) if site.generator is Generator.HUGO else []
    if not (aliases or merged) or (own := url_path(page, site)) is None:
        return []
    if site.generator is not Generator.HUGO:
        return [_join("/", alias) for alias in aliases]
    prefix, _ = _prefix_and_stem(page._replace(key=page.key.lstrip("/")[len(site.root) :]), site)
    folder = posixpath.dirname(own.rstrip("/")) or "/"
    return [
        *(_join(folder, prefix.lower() + alias if alias[0] == "/" else alias) for alias in aliases),
        *(_join(own, path) for path in merged),
    ]


def _merged_pages(page: Page) -> list[str]:
    """Return the paths that redirect to a section of a page, by `redirects: [{from, to}]`."""
    rules = zip(page.values("redirects.from"), page.values("redirects.to"), strict=False)
    return [origin for origin, destination in rules if destination.startswith("#")]


def title_path(page: Page) -> str:
    """Return the end of a dated page's URL where a Hugo site's pattern names pages by title."""
    return _hugo_sanitize(page.value("title")) if page.value("date") else ""


def possible_paths(page: Page) -> list[str]:
    """Return a page's own paths under any generator, without a language, likeliest first."""
    sites = _possible_sites(page)
    chosen = [site for site in sites if any(map(page.value, URL_RULES[site.generator].path_fields))]
    return _distinct(url_path(page, site) for site in chosen or sites)


def possible_alias_paths(page: Page) -> list[str]:
    """Return the paths that redirect to a page under any generator, without a language."""
    return _distinct(path for site in _possible_sites(page) for path in alias_paths(page, site))


def _possible_sites(page: Page) -> list[Site]:
    sites: list[Site] = []
    for generator in _DISTINCT:
        found = (prefix_through(name, page.key.lstrip("/")) for name in URL_RULES[generator].roots)
        sites += (Site(generator, root, page.lang) for root in (*filter(None, found), ""))
    return sites


def _distinct(paths: Iterable[str | None]) -> list[str]:
    distinct: dict[str, str] = {}
    for path in filter(None, paths):
        distinct.setdefault(comparable(path), path)
    return list(distinct.values())


def is_published(page: Page, site: Site) -> bool:
    """Whether the generator builds the page, which it does not for a draft."""
    rules = URL_RULES[site.generator]
    if rules.unpublished_keys and rules.unpublished_keys.search(f"/{page.key}"):
        return False
    return not any(page.value(name).lower() == value for name, value in rules.unpublished)


def comparable(path: str) -> str:
    """Return the form that the spellings of a URL path share: `/A/`, `/a.html`, `/a/index.html`."""
    folded = unicodedata.normalize("NFC", f"/{path.strip('/')}".casefold())
    return _PAGE_SUFFIX.sub("", without_extension(folded), count=1).lstrip("/")


def prefix_through(folder: str, key: str) -> str:
    """Return the start of a key through the first folder with this name and its `/`, or ""."""
    start = f"/{key}".find(f"/{folder}")
    return "" if start < 0 else key[: start + len(folder)]


def split_language(key: str, lang: str) -> tuple[str, str]:
    """Return the folder or suffix that names a key's language, and the key's stem without it."""
    stem = without_extension(key)
    folder, _, below = stem.partition("/")
    before, _, suffix = stem.rpartition(".")
    for marker, rest in ((folder, below), (suffix, before)):
        if rest and _is_same_language(marker, lang):
            return marker, rest
    return "", stem


def _prefix_and_stem(page: Page, site: Site) -> tuple[str, str]:
    marker, stem = split_language(page.key, page.lang)
    return f"/{marker}" if marker and not _is_same_language(marker, site.default_lang) else "", stem


def _is_same_language(first: str, second: str) -> bool:
    """Whether two tags are equal, or one is the other with a region, as `en` and `en_US` are."""
    is_short = max(len(first), len(second)) <= len("zh-Hant")
    return is_short and (matches_langs(first, [second]) or matches_langs(second, [first]))


def _as_directory(path: str) -> str:
    return f"{path.rstrip('/')}/"


def _join(folder: str, path: str) -> str:
    """Resolve a path against an absolute folder, and keep its trailing slash."""
    joined = "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")
    return _as_directory(joined) if path.endswith("/") else joined
