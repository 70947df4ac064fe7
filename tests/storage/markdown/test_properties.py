import json
import tomllib

import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from storage.errors import Invalid
from storage.markdown import front_matter
from storage.markdown.editing.properties.edit import remove_property, set_property
from storage.markdown.editing.properties.values import is_date

LIMIT = 100_000
REMOVE = object()
BODY = "# Title\n\ntext\n"


def edited(text, name, value):
    if value is REMOVE:
        return remove_property(text.encode(), name, LIMIT).decode()
    return set_property(text.encode(), name, value, LIMIT).decode()


YAML = [
    ("a: old  # why\nb: 1\n", "a", "new", "a: new  # why\nb: 1\n"),
    ("a: 'old'\n", "a", "it's", "a: 'it''s'\n"),
    ('a:   "old"\n', "a", "new", 'a:   "new"\n'),
    ("a: old\n", "a", "x: y # z", 'a: "x: y # z"\n'),
    ("a: old\n", "a", "[[Note]]", 'a: "[[Note]]"\n'),
    ("a: old\n", "a", "no", 'a: "no"\n'),
    ("a: 1.9\n", "a", "1.10", 'a: "1.10"\n'),
    ("a: 1\n", "a", "2", "a: 2\n"),
    ("a: true\n", "a", "false", "a: false\n"),
    ("a: 2024-01-01\n", "a", "2025-02-03", "a: 2025-02-03\n"),
    ("a: old\n", "a", "2025-13-45", 'a: "2025-13-45"\n'),
    ("a:\nb: 1\n", "a", "new", "a: new\nb: 1\n"),
    ("a: old # why\n", "a", None, "a: # why\n"),
    ("a: &x old\n", "a", "new", "a: &x new\n"),
    ("a: !!str 1\n", "a", 2, "a: 2\n"),
    ("a: &x old\nb: *x\n", "b", "new", "a: &x old\nb: new\n"),
    ("a: &x {k: 1}\nb:\n  <<: *x\n", "b.k", 2, "a: &x {k: 1}\nb:\n  <<: *x\n  k: 2\n"),
    ("a: >- # why\n  one\n  two\n\nb: 1\n", "a", "new", "a: >- # why\n  new\n\nb: 1\n"),
    ("a:\n  one\n  two\nb: 1\n", "a", "new", "a:\n  new\nb: 1\n"),
    ("a: old\n", "a", "one\n\ntwo\n", "a: |\n  one\n\n  two\n"),
    ("a: old # why\n", "a", "one\ntwo", 'a: "one\\ntwo" # why\n'),
    ("a:\n- x # first\n- y\n", "a", ["w", "x", "z"], "a:\n- w\n- x # first\n- z\n"),
    ("a: # why\n  - x\nb: 1\n", "a", "one", "a: one # why\nb: 1\n"),
    ("a:\n  - x\n", "a", [], "a: []\n"),
    ("a: [ x,'y' ]\n", "a", ["x", "y", "z"], "a: [ x,'y','z' ]\n"),
    ("a: [x, w]\n", "a", ["w", "p, q"], 'a: [w, "p, q"]\n'),
    ("a: [x]\n", "a", '["x", "z"]', "a: [x, z]\n"),
    ("a: [\n  x, # first\n  w,\n]\n", "a", ["x", "z"], "a: [\n  x, # first\n  z,\n]\n"),
    ("a: [x]\n", "b", ["z"], "a: [x]\nb: [z]\n"),
    ("a:\n- x\n", "b", ["z"], "a:\n- x\nb:\n- z\n"),
    ("tags: #x #w\n", "tags", ["z"], "tags:\n  - z\n"),
    ("a: 1\n# end\n", "b c", "é", "a: 1\nb c: é\n# end\n"),
    ("", "on", 1, '"on": 1\n'),
    ("a:\n    x: 1\nb: 1\n", "a.z", 2, "a:\n    x: 1\n    z: 2\nb: 1\n"),
    ("a: 1\n", "b.c", 2, "a: 1\nb:\n  c: 2\n"),
    ("a:\nb: 1\n", "a.c", 2, "a:\n  c: 2\nb: 1\n"),
    ("ms.date: 1\n", "ms.topic", "x", "ms.date: 1\nms.topic: x\n"),
    ("{a: 1, b: {c: 2}}\n", "b.d", "x", "{a: 1, b: {c: 2, d: x}}\n"),
    ("a: 1\nb: 2\na: 3\n", "a", 4, "a: 4\nb: 2\n"),
    ("t: A: b\nd: {{date}}\n", "z", 1, "t: A: b\nd: {{date}}\nz: 1\n"),
    ("t: A: b\nx:ignore: old\n", "x:ignore", "new", "t: A: b\nx:ignore: new\n"),
    ("t: A: b\nd: {{date}}\n", "t", "A: c", 't: "A: c"\nd: {{date}}\n'),
    ("# top\na: 1 # own\n# about b\nb: 2\n", "a", REMOVE, "# top\n# about b\nb: 2\n"),
    ("a:\n  x: 1\n  z: [1]\nb: 2\n", "a", REMOVE, "b: 2\n"),
    ("{a: 1, b: 2}\n", "a", REMOVE, "{b: 2}\n"),
    ("{a: 1, b: 2}\n", "b", REMOVE, "{a: 1}\n"),
    ("a: 1\n", "a", REMOVE, ""),
    ("a: 1\n", "b", REMOVE, "a: 1\n"),
]
TOML = [
    ("a  = 'old' # why\n", "a", "new", "a  = 'new' # why\n"),
    ("a = 'old'\n", "a", "it's", 'a = "it\'s"\n'),
    ('a = """\none\n"""\nb = 1\n', "a", "x\ny", 'a = "x\\ny"\nb = 1\n'),
    ("a = 2024-01-01 10:00:00Z\n", "a", "2025-02-03", "a = 2025-02-03\n"),
    ("a = 2024-01-01\n", "a", "2025-02-03T10:00:00Z", "a = 2025-02-03T10:00:00Z\n"),
    ('a = [\n  "x", # one\n]\n', "a", ["x", "z"], 'a = [\n  "x", # one\n  "z",\n]\n'),
    ("a=1\n\n[t]\n  x=1\n", "b c", True, 'a=1\n"b c"=true\n\n[t]\n  x=1\n'),
    ("[t]\n  x = 1\n[u]\n", "t.z", 2, "[t]\n  x = 1\n  z = 2\n[u]\n"),
    ("[t]\nx = 1\n", "a", 2, "a = 2\n[t]\nx = 1\n"),
    ("t = { x = 1 }\n", "t.z", 2, "t = { x = 1, z = 2 }\n"),
    ("t.x = 1\n", "t.z", 2, "t.x = 1\nt.z = 2\n"),
    ("a = 1\n[t]\nx = 1\n[t.u]\nz = 1\n[[v]]\n", "t", REMOVE, "a = 1\n[[v]]\n"),
    ("a = {{ .Date }}\nb = 1\n", "b", 2, "a = {{ .Date }}\nb = 2\n"),
]
JSON = [
    ('{\n  "a": 1\n}\n', "b", ["x"], '{\n  "a": 1,\n  "b": ["x"]\n}\n'),
    ('{"a":1,"b":2}\n', "c.d", None, '{"a":1,"b":2,"c":{"d":null}}\n'),
    ('{\n\t"a": 1,\n\t"b": 2\n}\n', "b", REMOVE, '{\n\t"a": 1\n}\n'),
    ('{"\\u00e9": "old"}\n', "é", 'a"b', '{"\\u00e9": "a\\"b"}\n'),
    (';;;\n"a": 1\n;;;\n', "b", 2, ';;;\n"a": 1,\n"b": 2\n;;;\n'),
    ('{"a": 1}\n', "a", REMOVE, ""),
]
LOGSEQ = [
    ("a:: old\nb:: 1\n\n", "a", "[[Page]]", "a:: [[Page]]\nb:: 1\n\n"),
    ("tags:: x, [[p q]]\n", "tags", ["x", "p q", "z"], "tags:: x, [[p q]], [[z]]\n"),
    ("tags:: #x #w\n", "tags", ["x", "p q"], "tags:: #x #[[p q]]\n"),
    ("a:: 1\n", "b", ["x", "z"], "a:: 1\nb:: [[x]], [[z]]\n"),
    ("a:: 1\n", "a", None, "a::\n"),
    ("- a:: 1\n", "b", True, "- a:: 1\n  b:: true\n"),
    ("- a:: 1\n  b:: 2\n", "a", REMOVE, "- b:: 2\n"),
    ("- a:: 1\n", "a", REMOVE, ""),
]


def fenced(fence, cases):
    return [
        (f"{fence}\n{old}{fence}\n", name, value, f"{fence}\n{new}{fence}\n")
        for old, name, value, new in cases
    ]


@pytest.mark.parametrize(
    ("old", "name", "value", "new"),
    [*fenced("---", YAML), *fenced("+++", TOML), *JSON, *LOGSEQ, ("", "a", 1, "---\na: 1\n---\n")],
)
def test_only_the_property_changes_and_the_style_is_kept(old, name, value, new):
    for start, line_end in (("", "\n"), ("\ufeff", "\r\n")):
        before, after = (start + (text + BODY).replace("\n", line_end) for text in (old, new))
        assert edited(before, name, value) == after


@pytest.mark.parametrize(
    ("old", "name", "value", "message"),
    [
        ("---\na: &x 1\nb: *x\n---\n", "a", 2, "would also change 'b'"),
        ("---\na: &x {k: 1}\n<<: *x\n---\n", "k", REMOVE, "a merge key"),
        ("---\na: [{k: 1}]\n---\n", "a.k", 2, "no fields of its own"),
        ("---\nTitle: x\n---\n", "title", "z", "spells 'title' as 'Title'"),
        ("---\na: 1\n", "a", 2, "no line of --- closes it"),
        ("+++\na = 1\n+++\n", "a", None, "TOML has no null"),
        ("+++\n" + "a = [\n" * 40 + "+++\n", "b", 1, "not valid TOML"),
        ("a:: 1\n", "a", "x\nz", "one line"),
        ("a:: 1\n", "b c", 1, "name has only letters"),
    ],
)
def test_an_edit_that_cannot_change_only_its_property_is_refused(old, name, value, message):
    with pytest.raises(Invalid, match=message):
        edited(old + BODY, name, value)


strings = st.lists(
    st.sampled_from(
        [*"a1 :#-,[]{}'\"\\\n\t&*!|>%@`?.é🐝\x7f\x85\u2028", "no", "null", "---", "e3", "0x", "~"]
    ),
    max_size=5,
).map("".join)
scalars = strings | st.booleans() | st.integers(-9, 9) | st.sampled_from([1.5, 1e20, 1e-7])
values = scalars | st.lists(scalars, max_size=3)
keys = st.sampled_from(["a", "b", "title", "on", "two words", "é"])
tables = st.dictionaries(keys, values | st.dictionaries(keys, values, min_size=1), min_size=1)


def dump_toml(table):
    def line(key, value):
        return f"{json.dumps(key)} = {json.dumps(value, ensure_ascii=False)} # note\n"

    sections = {key: value for key, value in table.items() if isinstance(value, dict)}
    text = "".join(line(*item) for item in table.items() if item[0] not in sections)
    for key, fields in sections.items():
        text += f"\n[{json.dumps(key)}]\n" + "".join(line(*item) for item in fields.items())
    return text.replace("\x7f", "\\u007f")


FORMATS = {
    "block YAML": ("---", lambda table: yaml.safe_dump(table, width=8), yaml.safe_load),
    "mixed YAML": ("---", lambda t: yaml.safe_dump(t, default_flow_style=None), yaml.safe_load),
    "flow YAML": ("---", lambda t: yaml.safe_dump(t, default_flow_style=True), yaml.safe_load),
    "TOML": ("+++", dump_toml, tomllib.loads),
    "JSON": (";;;", lambda table: json.dumps(table, indent=2) + "\n", json.loads),
    "compact JSON": (";;;", lambda table: json.dumps(table) + "\n", json.loads),
}


def spelled(value):
    """Numbers and the strings that spell them are equal, since a field keeps its type."""
    if isinstance(value, dict):
        return {key: spelled(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(spelled, value))
    return value if isinstance(value, str) else json.dumps(value)


@settings(max_examples=400)
@given(st.sampled_from(sorted(FORMATS)), tables, st.data())
def test_a_standard_parser_reads_the_new_value_and_all_the_old_ones(format_, table, data):
    fence, dump, load = FORMATS[format_]
    old = f"{fence}\n{dump(table)}{fence}\n{BODY}"
    assume(front_matter.locate(old.encode()))
    key, parent, value = data.draw(keys), table, data.draw(values | st.just(REMOVE))
    assume(not (isinstance(value, str) and (is_date(value) or value.startswith('["'))))
    name = key
    if isinstance(table.get(key), dict) and data.draw(st.booleans()):
        parent, key = table[key], data.draw(keys)
        name += f".{key}"
        assume(value is not REMOVE or len(parent) > 1)
    parent[key] = value
    if value is REMOVE:
        del parent[key]

    new = edited(old, name, value)

    assert new.startswith(f"{fence}\n")
    assert new.endswith(f"\n{fence}\n{BODY}")
    assert spelled(load(new[4 : -len(BODY) - 4]) or {}) == spelled(table)
