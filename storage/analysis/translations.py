"""Translations: language tags, and how a site's paths mark the language of a page.

A *language marker* is the part of a key that names a language: a folder, as in `ja/page.md` or
`content.ja/page.md`, or a suffix, as in `page.ja.md` or `README_zh-CN.md`. Without its marker a key
becomes the *translation key*, which all the translations of a page share.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_ISO_639_1 = """aa ab ae af ak am an ar as av ay az ba be bg bi bm bn bo br bs ca ce ch co cr cs cu
    cv cy da de dv dz ee el en eo es et eu fa ff fi fj fo fr fy ga gd gl gn gu gv ha he hi ho hr ht
    hu hy hz ia id ie ig ii ik io is it iu ja jv ka kg ki kj kk kl km kn ko kr ks ku kv kw ky la lb
    lg li ln lo lt lu lv mg mh mi mk ml mn mr ms mt my na nb nd ne ng nl nn no nr nv ny oc oj om or
    os pa pi pl ps pt qu rm rn ro ru rw sa sc sd se sg si sk sl sm sn so sq sr ss st su sv sw ta te
    tg th ti tk tl tn to tr ts tt tw ty ug uk ur uz ve vi vo wa wo xh yi yo za zh zu"""
_LANGUAGE_CODES = frozenset([*_ISO_639_1.split(), "fil", "yue", "ckb"])
_COUNTRY_CODES = {"cn": "zh-CN", "tw": "zh-TW", "jp": "ja", "kr": "ko", "ua": "uk", "cz": "cs"}
"""Country codes that sites commonly use in place of a language's code."""

_TAG = (
    r"(?P<code>[a-z]{2,3})(?:[-_](?P<script>han[st]|latn|cyrl|arab))?"
    r"(?:[-_](?P<region>[a-z]{2}|\d{3}))?"
)
_FLAGS = re.ASCII | re.IGNORECASE
_FOLDER = re.compile(rf"(?:(?P<name>content|docs)[._-])?(?P<tag>{_TAG})", _FLAGS)
_SUFFIXES = (
    re.compile(rf"(?<=.)\.(?P<tag>{_TAG})(?=\.\w+\Z)", _FLAGS),
    re.compile(rf"(?<=.)[_-](?P<tag>{_TAG})(?=\.\w+\Z)", _FLAGS),
)

_CONTAINERS = frozenset({"i18n", "_i18n", "l10n", "locale", "locales", "translations"})
"""Folders that hold one folder for each translation of the pages beside them."""

_DOCUSAURUS_FOLDERS = (
    (re.compile(r"docusaurus-plugin-content-docs/current/"), "docs/"),
    (re.compile(r"docusaurus-plugin-content-docs/"), "versioned_docs/"),
    (re.compile(r"docusaurus-plugin-content-docs-([^/]+)/current/"), r"\1/"),
    (re.compile(r"docusaurus-plugin-content-docs-([^/]+)/"), r"\1_versioned_docs/"),
    (re.compile(r"docusaurus-plugin-content-blog/"), "blog/"),
    (re.compile(r"docusaurus-plugin-content-blog-([^/]+)/"), r"\1/"),
    (re.compile(r"docusaurus-plugin-content-pages/"), "src/pages/"),
)
"""The folders in a Docusaurus site's `i18n/<tag>/`, each with the folder of its originals."""


class Marker(NamedTuple):
    """A part of a key that may name its language."""

    lang: str
    """The language tag in its standard form, such as `pt-BR`."""
    scope: str
    """The folder that holds a folder marker, with its final slash, or a suffix's separator."""
    translation_key: str
    is_conventional: bool
    """Whether the marker's form or place shows by itself that it names a language."""


def fold_lang(lang: str) -> str:
    """Return the form that equivalent language tags share: ` en_US` and `en-us` give `en-us`."""
    return lang.strip().lower().replace("_", "-")


def matches_langs(lang: str, wanted: Iterable[str]) -> bool:
    """Whether a tag is one of the wanted ones, or a more specific one: `pt` matches `pt-BR`."""
    folded = f"{fold_lang(lang)}-"
    return any(folded.startswith(f"{fold_lang(prefix)}-") for prefix in wanted)


def translation_key(key: str, lang: str) -> str:
    """Return the key that a page shares with its translations.

    That is the key without the marker of `lang`, if it has one: `ja/a.md` and `a.ja.md` in `ja`,
    and `en/a.md` and `a.md` in `en`, all give `a.md`.
    """
    for marker in find_markers(key):
        if matches_langs(lang, [marker.lang]) or matches_langs(marker.lang, [lang]):
            return marker.translation_key
    return key


def find_markers(key: str) -> Iterator[Marker]:
    """Yield the parts of a key that could name a language: its suffix, then its folders."""
    *folders, name = key.split("/")
    for pattern in _SUFFIXES:
        if (suffix := pattern.search(name)) and (lang := _standard_tag(suffix)):
            unmarked = "/".join([*folders, name[: suffix.start()] + name[suffix.end() :]])
            is_readme = name[: suffix.start()].lower() == "readme"
            is_conventional = is_readme or (suffix[0][0] == "." and "-" in lang)
            yield Marker(lang, suffix[0][0], unmarked, is_conventional)
    for index, folder in enumerate(folders):
        if (match := _FOLDER.fullmatch(folder)) and (lang := _standard_tag(match)):
            parents, rest = folders[:index], "/".join([*folders[index + 1 :], name])
            scope = "".join(f"{parent}/" for parent in parents)
            if is_contained := bool(parents) and parents[-1].lower() in _CONTAINERS:
                parents, rest = parents[:-1], _original_path(rest)
            unmarked = "/".join([*parents, *filter(None, [match["name"]]), rest])
            yield Marker(lang, scope, unmarked, is_contained)


def _standard_tag(match: re.Match[str]) -> str | None:
    """Return a matched tag in its standard form, or None if its language code is unknown."""
    if lang := _COUNTRY_CODES.get(match["tag"].lower()):
        return lang
    if (code := match["code"].lower()) not in _LANGUAGE_CODES:
        return None
    script, region = match["script"] or "", match["region"] or ""
    return "-".join(filter(None, (code, script.title(), region.upper())))


def _original_path(path: str) -> str:
    """Return the path of the original of a file in a language's folder under `i18n/`."""
    for pattern, original in _DOCUSAURUS_FOLDERS:
        if folder := pattern.match(path):
            return folder.expand(original) + path[folder.end() :]
    return path
