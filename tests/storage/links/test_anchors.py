"""Which anchors a document has, with and without a known generator."""

import pytest

from storage.links.anchors import PageAnchors
from storage.markdown.parse import parse_document, read_as_plain_text
from storage.markdown.slugs import Generator

MODEL = parse_document(
    """# Install

## On Linux: step 1

## Größe

## Größe

## Named {#custom}

<a id="legacy"></a> A claim.[^source] ^block-1

```html
<a id="in-code"></a>
```

[^source]: A note.
""".encode()
)


@pytest.mark.parametrize(
    ("generator", "present", "absent"),
    [
        (
            None,
            "on-linux-step-1|On Linux step 1|Install#On Linux step 1|größe-1|groe_1|gre-1|custom|"
            "legacy|^Block-1|fn:source|fn:1|[^source]|top|L10-L12|user-content-install|:~:text=a",
            "linux|größe-2|in-code|block-1|^block-2|fn:2|Install#Nothing|???",
        ),
        (Generator.HUGO, "größe-1|custom|legacy|fn:1|top", "groe_1|Install|named|L10"),
        (Generator.MKDOCS, "groe_1|on-linux-step-1|fn:source", "größe-1|On Linux step 1"),
    ],
)
def test_an_anchor_is_exact_only_under_a_known_generator(generator, present, absent):
    anchors = PageAnchors(MODEL, generator)

    assert [anchor for anchor in present.split("|") if not anchors.has(anchor)] == []
    assert list(filter(anchors.has, absent.split("|"))) == []


def test_a_wikilink_names_a_heading_by_its_text_under_any_generator():
    assert PageAnchors(MODEL, Generator.HUGO).has("on linux step 1", is_wiki=True)


def test_no_anchor_is_called_missing_in_a_text_that_was_not_parsed():
    assert PageAnchors(read_as_plain_text(b"# A\n", "is too deep")).has("a")
