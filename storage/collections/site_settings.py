"""What is stated about a collection's site: in its config, and in the generator's own file."""

import posixpath
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import unquote

from storage.collections.config import Config
from storage.documents import Meta
from storage.errors import Failure
from storage.files import decode_text
from storage.links.sites import SiteSettings
from storage.markdown import front_matter
from storage.markdown.slugs import Generator

_MAX_FILE_BYTES = 256 * 1024
_GITHUB_REPOSITORY = re.compile(
    r"(https://github\.com/[^/]+/[^/]+?)(?:\.git|/(?:tree|blob)/(.+))?/*"
)
_BASE_URL = re.compile(r"(?=.)(?:https?://[\w.:-]++)?(?:/(?!/).*+)?", re.ASCII | re.I)
_UNICODE_SLUGS = re.compile(r"^[ \t]*+slugify:.*(?:pymdownx|unicode)", re.M)
_YAML_DOCUMENT_MARKER = re.compile(r"^---[ \t\r]*$", re.M)


def read_base_url(config: Config) -> str:
    """Return a collection's base URL with a final `/`, or "" if it has none."""
    url: str = config.get("base_url", "")
    # GitHub shows a repository's files under `blob` and a branch, whichever URL a person copies.
    if repository := _GITHUB_REPOSITORY.fullmatch(url):
        url = f"{repository[1]}/blob/{repository[2] or 'HEAD'}"
    return url and f"{url.rstrip('/')}/"


def read_config(config: Config) -> SiteSettings:
    generator, root, style = map(config.get, ("generator", "content_root", "url_style"))
    return SiteSettings(
        generator=Generator(generator) if generator else None,
        root=_as_root(root) if root else None,
        directory_urls=style == "directory" if style else None,
        base_url=_as_base_url(read_base_url(config)),
    )


def _read_hugo(fields: Meta, text: str) -> SiteSettings:
    permalinks = {
        name.rpartition(".")[2]: values[0]
        for name, values in fields.items()
        if re.fullmatch(r"permalinks\.(?:page\.)?[^.]+", name)
    }
    has_subfolders = _first(fields, "defaultcontentlanguageinsubdir") == "true"
    return SiteSettings(
        Generator.HUGO,
        default_lang="" if has_subfolders else _first(fields, "defaultcontentlanguage") or None,
        directory_urls=_first(fields, "uglyurls") != "true",
        permalinks=permalinks,
        base_url=_as_base_url(_first(fields, "baseurl")),
    )


def _read_older_hugo(fields: Meta, text: str) -> SiteSettings:
    """Many programs have a file named `config`. Hugo's is the one with a `baseURL`."""
    return _read_hugo(fields, text) if "baseurl" in fields else SiteSettings()


def _read_mkdocs(fields: Meta, text: str) -> SiteSettings:
    return SiteSettings(
        Generator.MKDOCS_UNICODE if _UNICODE_SLUGS.search(text) else Generator.MKDOCS,
        root=_as_root(_first(fields, "docs_dir") or "docs"),
        directory_urls=_first(fields, "use_directory_urls").lower() not in ("false", "no", "off"),
        base_url=_as_base_url(_first(fields, "site_url")),
    )


def _read_jekyll(fields: Meta, text: str) -> SiteSettings:
    permalinks = {
        name.split(".")[1]: values[0]
        for name, values in fields.items()
        if re.fullmatch(r"collections\.[^.]+\.permalink", name)
    }
    style = _first(fields, "permalink") or "date"
    is_kramdown = _first(fields, "kramdown.input").lower() == "kramdown"
    return SiteSettings(
        Generator.JEKYLL_KRAMDOWN if is_kramdown else Generator.JEKYLL,
        root=_as_root(_first(fields, "source")),
        directory_urls=style == "pretty" or style.endswith("/"),
        permalinks={"posts": style} | permalinks,
        base_url=_as_base_url(_first(fields, "url").rstrip("/") + _first(fields, "baseurl")),
    )


_FILES: Mapping[str, Callable[[Meta, str], SiteSettings]] = {
    "mkdocs.yml": _read_mkdocs,
    "mkdocs.yaml": _read_mkdocs,
    "hugo.toml": _read_hugo,
    "hugo.yaml": _read_hugo,
    "config/_default/hugo.toml": _read_hugo,
    "config/_default/hugo.yaml": _read_hugo,
    "_config.yml": _read_jekyll,
    "_config.yaml": _read_jekyll,
    "config.toml": _read_older_hugo,
    "config.yaml": _read_older_hugo,
    "config/_default/config.toml": _read_older_hugo,
}


def read_generator_file(read_bytes: Callable[[str], bytes]) -> SiteSettings:
    """Return the settings in the first generator's file that can be read from a folder."""
    for path, interpret in _FILES.items():
        with suppress(Failure):
            text = decode_text(read_bytes(path))
            fence = "+++" if path.endswith(".toml") else "---"
            fenced = f"{fence}\n{_YAML_DOCUMENT_MARKER.sub('', text).strip()}\n{fence}\n"
            meta = front_matter.read(fenced.encode(), _MAX_FILE_BYTES).meta
            return interpret({name.lower(): values for name, values in meta.items()}, text)
    return SiteSettings()


def _first(fields: Meta, name: str) -> str:
    return next(iter(fields.get(name, ())), "")


def _as_base_url(url: str) -> str | None:
    """Return a URL or an absolute path decoded, as the paths of links are, or else None."""
    return unquote(url) if _BASE_URL.fullmatch(url) else None


def _as_root(folder: str) -> str:
    """Return the key prefix of a folder. That of `/` or `.` is empty."""
    return f"{posixpath.normpath('/' + folder.strip('/'))}/".lstrip("/")
