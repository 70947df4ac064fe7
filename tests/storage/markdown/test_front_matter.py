import random

import pytest

from storage.errors import TooLarge
from storage.markdown import front_matter
from storage.markdown.fields import yaml_fields


def read(text):
    return front_matter.read(text.encode(), 10_000)[:2]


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
        ("cSpell:ignore: typeof", {"cSpell:ignore": ["typeof"]}),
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
        " \n---\na: b\n---\n",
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


TOML = """+++
# A comment
title = "Pump \\"A\\"" # Another
version = 1.10
date = 2024-05-01 10:00:00
tags = [
  "a", 'C:\\b\\', # More
]
site."a b" = { x = true, y = [1, 2] }
note = '''
one
two'''
[[menu.main]]
name = "é"
+++
"""
TOML_META = {
    "title": ['Pump "A"'],
    "version": ["1.10"],
    "date": ["2024-05-01 10:00:00"],
    "tags": ["a", "C:\\b\\"],
    "site.a b.x": ["true"],
    "site.a b.y": ["1", "2"],
    "note": ["one\ntwo"],
    "menu.main.name": ["é"],
}
FORMATS = [
    (TOML, TOML_META),
    ('---toml\na = "b"\n---\n', {"a": ["b"]}),
    (
        '{\n "a": "}\\u00e9", "v": 1.10,\n "n": null, "b":\n {"c": [true, {"d": "e"}]}\n}\n',
        {"a": ["}é"], "v": ["1.10"], "b.c": ["true"], "b.c.d": ["e"]},
    ),
    (';;;\n"a": "b",\n"c": 1\n;;;\n', {"a": ["b"], "c": ["1"]}),
    ('---json\n{"a": "b"}\n---\n', {"a": ["b"]}),
    (
        "type:: [[recipe]]\ntags:: a, [[b, c]] #d\nalias:: Rye loaf, C#\nnote:: x, see [[y]]\n",
        {
            "type": ["recipe"],
            "tags": ["a", "b, c", "d"],
            "alias": ["Rye loaf", "C#"],
            "note": ["x, see [[y]]"],
        },
    ),
    ('- title:: "a, b"\n  empty::\n  größe:: 2\n', {"title": ["a, b"], "größe": ["2"]}),
    ("---\na: &x [é, 2]\nb: *x\n---\n", {"a": ["é", "2"], "b": ["é", "2"]}),
    (
        "---\nx: &x {a: 1, b: {c: 2}}\ny: &y {a: 3, d: 4}\nz:\n  <<: [*x, *y]\n  b: 5\n---\n",
        {"x.a": ["1"], "x.b.c": ["2"], "y.a": ["3"], "y.d": ["4"]}
        | {"z.a": ["1"], "z.b": ["5"], "z.d": ["4"]},
    ),
    ("---\ntags: #a #b/c\nother: #note\n---\n", {"tags": ["#a #b/c"]}),
]


@pytest.mark.parametrize(("block", "meta"), FORMATS)
def test_each_format_is_read_however_the_file_was_saved(block, meta):
    for saved in (block, "\ufeff" + block.replace("\n", "\r\n")):
        assert read(f"{saved}- Text") == (meta, None)
        assert front_matter.locate(f"{saved}- Text".encode()).end == len(saved.encode())


@pytest.mark.parametrize(
    "text",
    [
        "{{< note >}}\nText",
        "{ braces } in prose\n",
        '{"nodes": [{"id": "a"}], "edges": []}\n',
        '{"line": 1}\n{"line": 2}\n',
        '{"a": 1} is an object.\n',
        "+++\nJust prose.\n+++\n",
        "Prose first.\nrating:: 5\n",
        "- rating:: 5\n  and more of this item\n",
        "std::vector is a type.\n",
    ],
)
def test_text_that_only_resembles_front_matter_is_text(text):
    assert front_matter.locate(text.encode()) is None


@pytest.mark.parametrize(
    ("line", "meta", "cause"),
    [
        ("t: Knots: a guide", {"t": ["Knots: a guide"]}, "line 3 is not valid YAML"),
        ("t: Knots: a\n  guide", {"t": ["Knots: a guide"]}, "line 3"),
        ("t: [a, 'b, c', d e", {"t": ["a", "b, c", "d e"]}, "line 3"),
        ("t: [#a, #b]", {"t": ["#a", "#b"]}, "line 3"),
        ("t: [Draft] Plan", {"t": ["[Draft] Plan"]}, "line 3"),
        ("t: [[a]], [[b]]", {"t": ["[[a]]", "[[b]]"]}, "line 3"),
        ("t:\n\t- a\n\t- b", {"t": ["a", "b"]}, "line 4 is indented with a tab"),
        (
            "t:\n- a\n- @b\n- n: c: d\n  m: e",
            {"t": ["a", "@b"], "t.n": ["c: d"], "t.m": ["e"]},
            "5",
        ),
        ("t: {{date}}", {"t": ["{{date}}"]}, "line 3"),
        ("t: *Bold* move", {"t": ["*Bold* move"]}, "line 3"),
        ("t: 'It's here'", {"t": ["It's here"]}, "line 3"),
        ('t: "Open', {"t": ["Open"]}, "line 3"),
        ('t: "C:\\Users"', {"t": ["C:\\Users"]}, "line 3"),
        ("t:tight", {"t": ["tight"]}, "line 3"),
        ("t: a\n  u: b", {"t": ["a"], "u": ["b"]}, "line 4"),
        ("stray words", {}, "line 3"),
        ("t: &t [*t]", {"t": ["&t [*t]"]}, "line 3"),
        ("t: " + "[" * 100 + "]" * 100, {}, "line 3 nests"),
        ("n" * 300 + ": x", {}, "line 3 has a name longer"),
        ("t: \x01", {}, "line 3 holds a control character"),
        ('t: "\\ud800"', {"t": ["\\ud800"]}, "line 3"),
    ],
)
def test_a_bad_line_of_yaml_costs_no_other_field(line, meta, cause):
    found, warning = read(f"---\nfirst: &x 1\n{line}\nlast:\n- *x\n- |\n  # 2\n---\n")
    assert found == {"first": ["1"], **meta, "last": ["1", "# 2\n"]}
    assert cause in warning


@pytest.mark.parametrize(
    ("template", "line", "values"),
    [
        ("+++\na = 1\n%s\nz = 2\n+++\n", "t = My page, too", ["My page, too"]),
        ("+++\na = 1\n%s\nz = 2\n+++\n", 't = ["x", "y"', ["x", "y"]),
        ("+++\na = 1\n%s\nz = 2\n+++\n", 't = "A "big" one"', ['A "big" one']),
        ("+++\na = 1\n%s\nz = 2\n+++\n", 't = "Open', ["Open"]),
        ("+++\na = 1\n%s\nz = 2\n+++\n", "t = {{ .Date }}", ["{{ .Date }}"]),
        ("+++\na = 1\n%s\nz = 2\n+++\n", 't: "x"', ["x"]),
        ('{\n"a": 1,\n%s\n"z": 2\n}\nText', '"t": ["x", "y",', ["x", "y"]),
        ('{\n"a": 1,\n%s\n"z": 2\n}\nText', '"t": "C:\\Users",', ["C:\\Users"]),
        ('{\n"a": 1,\n%s\n"z": 2\n}\nText', '"t": "Open,', ["Open"]),
        ("\na:: 1\n%s\nz:: 2\n", "t: x", ["x"]),
    ],
)
def test_a_bad_line_in_another_format_costs_no_other_field(template, line, values):
    meta, warning = read(template % line)
    assert meta == {"a": ["1"], "t": values, "z": ["2"]}
    assert "line 3 " in warning


@pytest.mark.parametrize("text", ["---\ntitle: open\n\nText", "+++\ntitle = 'open'\n\nText"])
def test_front_matter_that_is_never_closed_gives_a_warning(text):
    assert read(text) == ({}, f"front matter gave no meta: no line of {text[:3]} closes it")


@pytest.mark.parametrize(
    "text", ["---\na: [x y]\nb: x y\nc: 'z\n---\n", "+++\na = ['x y']\nb = 'x y'\nc = 'z\n+++\n"]
)
def test_lists_and_guessed_values_are_named(text):
    parsed = front_matter.read(text.encode(), 10_000)
    assert (parsed.lists, parsed.guessed) == ({"a"}, {"c"})


def test_aliases_expand_no_further_than_the_limit():
    levels = "".join(f"n{n + 1}: &n{n + 1} [{f'*n{n}, ' * 9}]\n" for n in range(20))
    meta, warning = read(f"---\nn0: &n0 lol\n{levels}title: Kept\n---\n")
    assert meta["title"] == ["Kept"]
    assert sum(map(len, meta.values())) < 10_000 / len("lol")
    assert "aliases that expand past the size limit" in warning


@pytest.mark.parametrize(
    ("text", "written"),
    [
        (
            "\ufeff---\né: &x 'it''s'\nb: *x\nc: [ü, \"[[d]]\"]\nbad: a: b\n---\n",
            [("é", "it''s", "'"), ("c", "ü", ""), ("c", "[[d]]", '"'), ("bad", "a: b", "")],
        ),
        ("+++\n[é]\na = ['ü', 1]\n+++\n", [("é.a", "ü", "'"), ("é.a", "1", "")]),
        ('{"é": "\\u00fc"}\nText', [("é", "\\u00fc", '"')]),
        ("tags:: é, [[b c]]\n", [("tags", "é", ""), ("tags", "b c", "[[")]),
    ],
)
def test_scalars_have_the_byte_spans_of_their_spelling(text, written):
    body = text.encode()
    scalars = front_matter.scalars(body)
    assert [(s.name, body[s.start : s.end].decode(), s.quote) for s in scalars] == written


PIECES = [*"\n\n\r\t ,:#-[]{}\"'\\=é|\x85", "a", "b c", "null", "\nk: ", "\n- ", "\n  - ", "\nk:"]
PIECES += ["&x ", "*x", "<<: ", "\nk = ", '"k": ', '"""', "\nk:: "]


def test_any_text_is_read_without_failing_and_the_fast_path_agrees_with_libyaml():
    generator, simple_texts = random.Random(1), 0
    for _ in range(3000):
        text = "".join(generator.choices(PIECES, k=generator.randint(1, 7)))
        for template in ("---\nk: %s\n---\n", "+++\nk = %s\n+++\n", '{"k": %s}\nText', "k:: %s"):
            body = (template % text).encode()
            front_matter.read(body, 10_000)
            assert all(s.start <= s.end <= len(body) for s in front_matter.scalars(body)), body
        if (simple := yaml_fields.read_simple_yaml(f"k: {text}\n")) is not None:
            simple_texts += 1
            slow = front_matter.read(f"---\nk: {text}\n# Not simple\n---\n".encode(), 10_000)
            assert slow == (simple[0], None, simple[1], set()), text
    assert simple_texts > 100


def test_front_matter_past_the_limit_is_refused():
    with pytest.raises(TooLarge, match="MDDB_MAX_FRONT_MATTER_BYTES"):
        read(f"---\na: {'x' * 10_000}\n---\n")
