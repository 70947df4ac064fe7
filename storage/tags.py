"""Tags: how they are split and normalized, so that a filter on `tags` is an exact match.

A document's meta shows its tags as they were written. Filters and facets see the normalized tags
of its tag fields and of its text instead, each together with its ancestors.
"""

import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain

from storage.errors import TooLarge

TAGS = "tags"
"""The meta name under which filters and facets see all of a document's tags."""
TAG = "tag"
"""The other field that holds tags. A filter on this name is exact."""
INLINE = "#"
"""The source of inline tags in `TextTags`."""
MAX_INLINE_TAGS = 1000

TextTags = Mapping[str, Sequence[str]]
"""The tags that meta alone does not reveal, by source: `INLINE`, or a space-separated field."""

_FIELD_NAMES = (TAGS, TAG)
_NESTED_FIELD_NAMES = ("tags.label", "params.tags", "taxonomies.tags")
"""Where Docusaurus, Hugo and Zola can also keep a page's tags."""
_MAX_ANCESTORS = 16
_MAX_FILTER_LENGTH = 100_000
_WIKI_LINK = r"#?\[\[[^\[\]]*+\]\]"
_COMMA_SEPARATED = re.compile(rf"(?:{_WIKI_LINK}|[^,;\uff0c\u3001])++")
_SPACE_SEPARATED = re.compile(rf"{_WIKI_LINK}|\S+")


def find_in_text(
    front_meta: Mapping[str, Sequence[str]], lists: Container[str], inline_tags: Sequence[str]
) -> TextTags:
    """Collect a text's tags. `lists` has the front matter fields that were written as lists."""
    found = {INLINE: inline_tags[:MAX_INLINE_TAGS]} if inline_tags else {}
    for name, values in front_meta.items():
        if name.lower() in _FIELD_NAMES and name not in lists and len(values) == 1:
            words = _SPACE_SEPARATED.findall(values[0])
            if len(words) > 1 and _COMMA_SEPARATED.fullmatch(values[0]):
                found[name] = words
    return found


def filterable_meta(meta: dict[str, list[str]], text_tags: TextTags) -> dict[str, list[str]]:
    """Return the meta as filters and facets see it: `TAGS` has every tag and its ancestors."""
    names = _FIELD_NAMES + _NESTED_FIELD_NAMES
    fields = {name: values for name, values in meta.items() if name.lower() in names}
    if not fields and not text_tags:
        return meta
    tags = _parse(chain.from_iterable({**fields, **text_tags}.values()))
    return meta | {TAGS: list(dict.fromkeys(chain.from_iterable(map(_with_ancestors, tags))))}


def filter_values(name: str, values: Sequence[str]) -> Sequence[str]:
    """Return a filter's values for one name in the form that `filterable_meta` gives them.

    A value that lists several tags matches any of them, so it finds the document it came from.
    Any other value matches in NFC and in NFD, since meta keeps the form that its file has.
    """
    if name != TAGS:
        forms = (unicodedata.normalize(form, value) for form in ("NFC", "NFD") for value in values)
        return list(dict.fromkeys(chain(values, forms)))
    if sum(map(len, values)) > _MAX_FILTER_LENGTH:
        raise TooLarge(f"a filter takes at most {_MAX_FILTER_LENGTH:,} characters of tags")
    return list(dict.fromkeys(chain(map(_normalize, values), _parse(values))))


def _parse(values: Iterable[str]) -> Iterator[str]:
    """Split values at commas, and at spaces between words that are all marked as tags."""
    for value in values:
        for part in _COMMA_SEPARATED.findall(value):
            words = _SPACE_SEPARATED.findall(part)
            are_marked = all(word.startswith(("#", "[[")) for word in words)
            yield from filter(None, map(_normalize, words if are_marked else [part]))


def _normalize(tag: str) -> str:
    tag = tag.strip().removeprefix("#")
    if tag.startswith("[[") and tag.endswith("]]"):
        tag = tag[2:-2].partition("|")[0]
    tag = tag.lower().replace("i\N{COMBINING DOT ABOVE}", "i")  # The lower case of Turkish İ.
    return unicodedata.normalize("NFC", " ".join(tag.split()).strip("/"))


def _with_ancestors(tag: str) -> Iterator[str]:
    return accumulate(tag.split("/", _MAX_ANCESTORS), "{}/{}".format)
