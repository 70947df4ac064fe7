import pytest

from storage.errors import TooLarge
from storage.markdown import front_matter


def read(text):
    return front_matter.read(text.encode(), 10_000)


@pytest.mark.parametrize(
    ("fields", "meta"),
    [
        (
            "v: 1.10\nc: NO\nt: 12:30\non: 010",
            {"v": ["1.10"], "c": ["NO"], "t": ["12:30"], "on": ["010"]},
        ),
        ("date: 2024-13-45", {"date": ["2024-13-45"]}),
        ("tags: [a, 'b, c']", {"tags": ["a", "b, c"]}),
        ("a:\n  b:\n    c: d", {"a.b.c": ["d"]}),
        ("by:\n- name: x\n- name: y", {"by.name": ["x", "y"]}),
        ("a: 1\na: 2", {"a": ["1", "2"]}),
        ("blank:\nnone: []\nkept: x", {"kept": ["x"]}),
        (
            "a: null\nb: ~\nc: [NULL, 'null', nulls]\nnull: x",
            {"c": ["null", "nulls"], "null": ["x"]},
        ),
        ("note: |\n  one\n  two", {"note": ["one\ntwo\n"]}),
        ('{"json": "too"}', {"json": ["too"]}),
        ("run: !!python/object/apply:os.system [ls]", {"run": ["ls"]}),
        ("# only a comment", {}),
        ("标题: 周会", {"标题": ["周会"]}),
    ],
)
def test_fields_become_meta_exactly_as_written(fields, meta):
    assert read(f"---\n{fields}\n---\nText") == (meta, None)


@pytest.mark.parametrize(
    "text",
    [
        "---\r\na: b\r\n---\r\nText",
        "---\ra: b\r---\rText",
        "\ufeff---\na: b\n---\n",
        "\n---\na: b\n---\n",
        "---  \na: b\n--- \t\n",
        "---\n\na: b\n...\n",
        "---\na: b\n---",
    ],
)
def test_untidy_fences_change_nothing(text):
    assert read(text) == ({"a": ["b"]}, None)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Text",
        "---\nJust prose.\n---\n",
        "---\n\n# Heading\n\nNote: this\n\n---\n",
        "---\n# Rule",
    ],
)
def test_rules_around_prose_are_not_front_matter(text):
    assert front_matter.locate(text.encode()) is None
    assert read(text) == ({}, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\nok: 1\ntitle: a: b\n---\n", "line 3"),
        ("---\na: &x [1]\nb: *x\n---\n", "aliases"),
        ("---\ntitle: {{ name }}\n---\n", "quote"),
        ("---\na: " + "[" * 100 + "]" * 100 + "\n---\n", "nests"),
        ("---\na: b\n" + "n" * 300 + ": x\n---\n", "longer"),
        ("---\na: \x01\n---\n", "control character"),
        ('---\na: "\\ud800"\n---\n', "not valid YAML"),
        ("---\ntitle: never closed\n\nText", "closes"),
        ("---\n- a\n- b\nc: d\n---\n", "front matter"),
    ],
)
def test_bad_front_matter_gives_a_warning_that_names_the_cause(text, cause):
    meta, warning = read(text)
    assert meta == {}
    assert cause in warning


def test_front_matter_past_the_limit_is_refused():
    with pytest.raises(TooLarge, match="MDDB_MAX_FRONT_MATTER_BYTES"):
        read(f"---\na: {'x' * 10_000}\n---\n")
