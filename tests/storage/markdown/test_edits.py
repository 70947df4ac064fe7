import re

import pyromark
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storage.errors import Invalid, TooLarge
from storage.markdown.editing.edits import Edit, EditAction
from tests.support.markdown import apply_edits, parse_sections
from tests.support.markdown_generator import bodies

NEW = "NEW one\nNEW two"
PAGE = "# Top\n\nintro\n\n## A\n\none\n\n### Inner\n\ntwo\n\n## B\n\nthree\n"


def edited(old, action, **fields):
    return apply_edits(old.encode(), [Edit(EditAction(action), **fields)]).decode()


def between(before, text, after):
    """Assert that the text keeps its prefix and suffix, and return what lies between them."""
    assert text.startswith(before)
    assert text[len(before) :].endswith(after)
    return text[len(before) : len(text) - len(after)]


def outline(text):
    return [(section.level, section.heading) for section in parse_sections(text)]


@given(bodies(), st.data())
def test_a_section_edit_changes_only_that_section(body, data):
    number = data.draw(st.integers(0, len(body.headings) - 1))
    actions = ["replace_section", "delete_section", "append", "prepend"]
    action = EditAction(data.draw(st.sampled_from(actions)))
    _, top, under = body.headings[number]
    bottom = body.end_of(number)
    filled = [index for index in range(under, bottom) if body.lines[index].strip()]
    first, last = (filled[0], filled[-1] + 1) if filled else (under, under)
    start, end = {
        EditAction.DELETE_SECTION: (top, bottom),
        EditAction.REPLACE_SECTION: (first, last),
        EditAction.PREPEND: (first, first),
        EditAction.APPEND: (last, last),
    }[action]
    text = None if action is EditAction.DELETE_SECTION else NEW

    old = body.text
    new = apply_edits(old, [Edit(action, parse_sections(old)[number].name, text=text)])

    inserted = between(old[: body.offset(start)], new, old[body.offset(end) :])
    assert inserted.replace(b"\r\n", b"\n").strip(b"\n").decode() == (text or "")
    pairs = zip(outline(old), body.headings, strict=True)
    assert outline(new) == [heading for heading, (_, at, _) in pairs if not start <= at < end]


@given(bodies(), st.booleans())
def test_adding_to_a_document_keeps_its_front_matter_first_and_its_headings(body, is_append):
    old = body.text
    new = apply_edits(old, [Edit(EditAction.APPEND if is_append else EditAction.PREPEND, text=NEW)])
    at = len(old) if is_append else body.offset(body.first)
    assert between(old[:at], new, old[at:]).replace(b"\r", b"").strip() == NEW.encode()
    assert outline(new) == outline(old)


@given(bodies(), st.data())
def test_replace_changes_only_what_it_finds_whichever_line_ends_it_is_sent(body, data):
    ends = st.sampled_from(["\n", "\r\n"])
    at = body.offset(data.draw(st.integers(0, len(body.lines))))
    before, after = body.text[:at] + "é".encode(), body.text[at:]
    old = before + f"OLD{data.draw(ends)}TEXT".encode() + after
    edit = Edit(EditAction.REPLACE, find=f"OLD{data.draw(ends)}TEXT", text=NEW)
    line_end = "\r\n" if b"OLD\r\n" in old else "\n"
    assert apply_edits(old, [edit]) == before + NEW.replace("\n", line_end).encode() + after


@given(bodies(line_ends=[["\r\n"]]), st.sampled_from(["append", "prepend", "replace_section"]))
def test_text_sent_with_lf_fits_a_crlf_document(body, action):
    old = body.text + b"\r\n"
    for section in parse_sections(old):
        new = apply_edits(old, [Edit(EditAction(action), section.name, text=NEW)])
        assert new.count(b"\n") == new.count(b"\r\n") == new.count(b"\r")


@given(bodies(line_ends=[["\n"], ["\r\n"]]))
def test_a_section_sent_back_as_it_was_read_changes_nothing(body):
    old = body.text
    for section in parse_sections(old):
        text = old[section.start : section.end].decode()
        assert apply_edits(old, [Edit(EditAction.REPLACE_SECTION, section.name, text=text)]) == old


@pytest.mark.parametrize(
    ("old", "action", "fields", "new"),
    [
        ("", "append", {"text": "x"}, "x\n"),
        ("\ufeff", "prepend", {"text": "x"}, "\ufeffx\n"),
        ("a", "append", {"text": "x"}, "a\nx"),
        ("a\n", "append", {"text": "\nx"}, "a\n\nx\n"),
        ("---\na: b\n---", "prepend", {"text": "x"}, "---\na: b\n---\nx"),
        ("# A\n\n# B\n", "append", {"section": "A", "text": "x"}, "# A\n\nx\n\n# B\n"),
        ("# A\nB\n=\n", "append", {"section": "A", "text": "x"}, "# A\nx\n\nB\n=\n"),
        ("\ufeff# A\nB\n=\n", "append", {"section": "A", "text": ""}, "\ufeff# A\nB\n=\n"),
        ("a\n# A\nB\n=\n", "delete_section", {"section": "A"}, "a\n\nB\n=\n"),
        ("# A\na\n# B\n", "replace_section", {"section": "A", "text": ""}, "# A\n# B\n"),
        ("# A\na\n", "replace_section", {"section": "A", "text": "# A\n\nx\n\n"}, "# A\nx\n"),
        ("# A\na\n", "replace_section", {"section": "A", "text": "\n \n# A\nx"}, "# A\nx\n"),
        ("# A \na\n", "replace_section", {"section": "A", "text": "# A\t\nx"}, "# A \nx\n"),
        ("# A\na\n", "replace_section", {"section": "A", "text": "    # A"}, "# A\n    # A\n"),
        ("# A\na\n", "replace_section", {"section": "A", "text": "# AB"}, "# A\n# AB\n"),
        ("# A\ra\r# B\rb\r", "delete_section", {"section": "B"}, "# A\ra\r"),
        ("# A\nx\n# B\nx", "replace", {"section": "B", "find": "x", "text": ""}, "# A\nx\n# B\n"),
        ("a.*b", "replace", {"find": ".*", "text": r"\1$&"}, r"a\1$&b"),
        ("a\r\nb\r\n", "replace", {"find": "\nb", "text": ""}, "a\r\n"),
        ("cafe\u0301!", "replace", {"find": "café", "text": "bar"}, "bar!"),
        ("aaaaa", "replace", {"find": "aa", "text": "aaa", "all": True}, "aaaaaaa"),
        ("a\r\nb a\nb", "replace", {"find": "a\nb", "text": "x\ny", "all": True}, "x\r\ny x\ny"),
        (
            "a\n# B\na a",
            "replace",
            {"find": "a", "text": "x", "all": True, "section": "B"},
            "a\n# B\nx x",
        ),
        ("", "append", {"text": "x", "section": "Log", "create": True}, "## Log\nx\n"),
    ],
)
def test_edge_cases(old, action, fields, new):
    assert edited(old, action, **fields) == new


@pytest.mark.parametrize(
    ("action", "fields", "message"),
    [
        ("replace", {"find": "## ", "text": ""}, r"3 times .* line 5 .* line 9 .* line 13 "),
        ("replace", {"find": "Three", "text": ""}, r"nearest is line 15 \('three'\)"),
        ("replace", {"find": "zzzz", "text": ""}, "no line is like it"),
        ("replace", {"find": "three", "text": "", "section": "A"}, "section 'A', but at line 15"),
        ("replace", {"find": "", "text": "x"}, "find is empty"),
        ("replace", {"find": "one"}, "replace needs text"),
        ("delete_section", {}, "delete_section needs section"),
        ("delete_section", {"section": "C"}, r"no section 'C'.*'B' \(line 13"),
        ("append", {"find": "one", "text": "x"}, "append takes no find"),
        ("append", {"text": "x", "all": True}, "append takes no all"),
        ("append", {"text": "x", "section": "C", "create": True}, "no section 'C'"),
        ("replace", {"find": "zzzz", "text": "", "all": True}, "does not occur"),
        ("rename_section", {"section": "A", "text": "x\ny"}, "on one line"),
        ("rename_section", {"section": "A", "text": " "}, "on one line"),
        ("rename_section", {"section": "A", "text": "### X"}, "has level 2"),
        ("rename_section", {"section": "A", "text": "<!-- x -->"}, "would not read as"),
        ("set_property", {"name": "a", "value": {"b": 1}}, "such as params.author"),
        ("set_property", {"name": "a", "value": [[1]]}, "items of value"),
        ("set_property", {"name": "a", "text": "word"}, "text is not JSON"),
        ("set_property", {"name": "a\nb", "value": 1}, "one line"),
    ],
)
def test_an_error_names_the_cause_and_the_candidates(action, fields, message):
    with pytest.raises(Invalid, match=message):
        edited(PAGE, action, **fields)


@pytest.mark.parametrize(
    "heading",
    [
        "## NAME",
        "##   NAME ##  ",
        "## NAME {#id}",
        "## NAME { #id .wide }",
        "## NAME {/* #id */}",
        "## NAME ^id",
        "## NAME <!-- omit in toc -->",
        '## <a id="x"></a>NAME',
        '## NAME<a name="x"></a>',
        "## NAME\n{: #id}",
        "NAME\n---",
        "NAME {#id}\n===",
        '<h2 id="x">NAME</h2>',
        "<h2>\n  NAME\n</h2>",
        "- ## NAME",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_rename_changes_only_the_name_in_a_heading(heading, line_end):
    page = f"\ufeff{heading}\n\n- text\n".replace("\n", line_end)
    old = page.replace("NAME", "Old C#")
    assert edited(old, "rename_section", section="Old C#", text="New") == page.replace(
        "NAME", "New"
    )


def test_a_rename_takes_a_whole_heading_line_too():
    new = edited("## A {#a}\n", "rename_section", section="A", text="## B {#a}\n")
    assert new == "## B {#a}\n"


def test_a_replacement_that_would_exceed_the_limit_is_refused_before_it_is_built():
    with pytest.raises(TooLarge, match="MDDB_MAX_DOCUMENT_BYTES"):
        edited("a" * 50_000, "replace", find="a", text="b" * 1_000_000, all=True)


@pytest.mark.parametrize(
    "fields", [{"action": "append", "text": "x"}, {"action": "set_property", "name": "a"}]
)
def test_a_canvas_is_not_edited_as_markdown(fields):
    with pytest.raises(Invalid, match="a canvas is JSON"):
        edited('{"nodes": []}', **fields)


def test_overlapping_matches_are_ambiguous():
    with pytest.raises(Invalid, match="2 times"):
        edited("aaa", "replace", find="aa", text="b")


def test_edits_apply_in_order():
    rename = Edit(EditAction.REPLACE, find="## B", text="## C")
    assert apply_edits(PAGE.encode(), [rename, Edit(EditAction.DELETE_SECTION, "C")]).endswith(
        b"two\n\n"
    )
    with pytest.raises(Invalid, match=r"nothing was changed: in edits\[1\]"):
        apply_edits(PAGE.encode(), [rename, Edit(EditAction.DELETE_SECTION, "B")])


def test_too_much_work_is_refused():
    append = Edit(EditAction.APPEND, text="x")
    with pytest.raises(TooLarge, match="the limit is 100"):
        apply_edits(b"", [append] * 101)
    with pytest.raises(TooLarge, match="takes 63 edits at a time"):
        apply_edits(b"x" * 2**21, [append] * 100)


KANBAN = "%% kanban:settings\n```\n{}\n```\n%%\n"
NOTES = (
    "# A\n\n[x][p] y[^1]\n\n# B\n\nb[^2]\n\n[p]: p.md\n[^1]: See [q].\n\n[^2]: Own.\n\n[q]: q.md\n"
)
SHARED = "[p]: p.md\n[^1]: See [q].\n\n[q]: q.md\n"


@pytest.mark.parametrize(
    ("old", "action", "section", "text", "new"),
    [
        (NOTES, "delete_section", "B", None, "# A\n\n[x][p] y[^1]\n\n" + SHARED),
        (NOTES, "replace_section", "B", "c", "# A\n\n[x][p] y[^1]\n\n# B\n\nc\n\n" + SHARED),
        (NOTES, "append", "B", "c", NOTES.replace("b[^2]\n", "b[^2]\nc\n")),
        (NOTES, "append", None, "c", NOTES.replace("b[^2]\n", "b[^2]\nc\n")),
        (NOTES, "append", None, "[r]: r.md", NOTES + "[r]: r.md\n"),
        ("# A\n[p]\n\n[p]: a\n", "replace_section", "A", "[P]!", "# A\n[P]!\n\n[p]: a\n"),
        ("[p]\n# A\n[p]: a\n", "replace_section", "A", "[p]: b", "[p]\n# A\n[p]: b\n"),
        ("# A\n- a\n\n" + KANBAN, "append", "A", "- b", "# A\n- a\n- b\n\n" + KANBAN),
        ("# A\n- a\n\n" + KANBAN, "replace_section", "A", "- b", "# A\n- b\n\n" + KANBAN),
        ("x\n\n# A\n- a\n\n" + KANBAN, "delete_section", "A", None, "x\n\n" + KANBAN),
        ("<div>\n\n# A\n\na\n\n</div>\n", "delete_section", "A", None, "<div>\n\n</div>\n"),
        ("<div>\n\n# A\na\n\n</div>\n", "append", "A", "b", "<div>\n\n# A\na\nb\n\n</div>\n"),
        (
            "{{% x %}}\n# A\na\n{{% /x %}}\n{{% y %}}\n# B\n{{% /y %}}\n",
            "replace_section",
            "A",
            "b",
            "{{% x %}}\n# A\nb\n\n{{% /x %}}\n{{% y %}}\n# B\n{{% /y %}}\n",
        ),
        (
            "<div>\n\n# A\n\n</div>\n",
            "replace_section",
            "A",
            "<div>\nb\n</div>",
            "<div>\n\n# A\n\n<div>\nb\n</div>\n\n</div>\n",
        ),
        ("# A\n- a\n\n---\n# B\n", "append", "A", "- b", "# A\n- a\n- b\n\n---\n# B\n"),
        ("# A\n- a\n---\n# B\n", "replace_section", "A", "b", "# A\nb\n\n---\n# B\n"),
        ("# A\n---\na\n", "prepend", "A", "b", "# A\nb\n\n---\na\n"),
        ("a\n", "append", None, "---", "a\n\n---\n"),
        ("a\n\n---\n", "append", None, "b", "a\n\n---\nb\n"),
        ("- a\n", "append", None, "b", "- a\n\nb\n"),
        ("|a|\n|-|\n", "append", None, "|b|", "|a|\n|-|\n|b|\n"),
        ("|a|\n|-|\n", "append", None, "b", "|a|\n|-|\n\nb\n"),
        ("<h2>A</h2>\n\n# B\n", "append", "A", "*b*", "<h2>A</h2>\n\n*b*\n\n# B\n"),
        ("# A\n{: #a}\nold\n", "replace_section", "A", "# A\nb", "# A\n{: #a}\nb\n"),
        (
            "# A\na\n\n<a id='b'></a>\n\n# B\n",
            "delete_section",
            "A",
            None,
            "<a id='b'></a>\n\n# B\n",
        ),
        ("a\n\nb ^id\n\nc\n", "replace_section", "^id", "d", "a\n\nd ^id\n\nc\n"),
        (
            "# A\n\nimport X from 'x'\nimport Y from 'y'\n\n<Y/>\n\n# B\n\n<X/>\n",
            "delete_section",
            "A",
            None,
            "import X from 'x'\n\n# B\n\n<X/>\n",
        ),
        ("## A\na\n\n<h2>B</h2><p>b</p>\n", "delete_section", "A", None, "<h2>B</h2><p>b</p>\n"),
        (
            "<h2>A</h2><p>a</p><h2>B</h2><p>b</p>\n",
            "replace_section",
            "A",
            "<h2>A</h2><p>c</p>",
            "<h2>A</h2>\n<p>c</p>\n<h2>B</h2><p>b</p>\n",
        ),
        ("- ## A\n\t- child\n- b\n- ## C\n", "delete_section", "A", None, "- b\n- ## C\n"),
        ("- ## A\n- under\n- ## C\n", "delete_section", "A", None, "- ## C\n"),
        ("a ^id\n", "append", "^id", "b", "a ^id\n\nb\n"),
        ("- a ^id\n  - b\n- c\n", "delete_section", "^id", None, "- c\n"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_edit_keeps_what_the_rest_of_the_document_needs(
    old, action, section, text, new, line_end
):
    result = edited(old.replace("\n", line_end), action, section=section, text=text)
    assert result == new.replace("\n", line_end)


@pytest.mark.parametrize("text", ["```\ncode", "<!-- note", "<pre>\nx"])
def test_text_that_would_swallow_a_later_section_is_refused(text):
    with pytest.raises(Invalid, match="the heading 'B' at line 13 would no longer start a section"):
        edited(PAGE, "append", section="A", text=text)


@pytest.mark.parametrize("action", ["append", "replace_section"])
def test_text_that_would_swallow_a_shared_definition_is_refused(action):
    with pytest.raises(Invalid, match=r"the definition of \[p\] would no longer be one"):
        edited(NOTES, action, section="B", text="```\ncode")


@pytest.mark.parametrize("text", ["new[^1]\n\n[^1]: Mine.", "[P]: other.md"])
def test_text_cannot_redefine_the_label_of_another_section(text):
    with pytest.raises(Invalid, match="already defines differently"):
        edited(NOTES, "replace_section", section="A", text=text)


CONTENT = [
    "Prose with [a link][p], a note[^n] and [q].",
    "- an item\n- [ ] a task",
    "1. first\n\n   more",
    "> [!note]\n> ## Quoted\n> text",
    "| a | b |\n|---|---|\n| 1 | 2 |",
    "```\n# code\n```",
    "    indented",
    "<details>\n\n## Folded\n\n</details>",
    "<p>HTML</p>",
    '!!! note "Title"\n    text',
    "$$\na\n=\nb\n$$",
    "<!--\n## Hidden\n-->",
    "---",
]
DEFINITIONS = ["[p]: p.md", "[Q]: <q.md> 'Title'", "[^n]: A note with [q]."]
HEADINGS = ["## {}", "{}\n---", "<h2>{}</h2>"]


@st.composite
def pages(draw):
    """Draw sections S0, S1 and so on, with definitions and a `<div>` across some of them."""
    count = draw(st.integers(2, 4))
    contents = [draw(st.lists(st.sampled_from(CONTENT), max_size=3)) for _ in range(count)]
    for definition in DEFINITIONS:
        blocks = draw(st.sampled_from(contents))
        blocks.insert(draw(st.integers(0, len(blocks))), definition)
    first, last = sorted(draw(st.integers(0, count - 1)) for _ in range(2))
    contents[first].append("<div>")
    contents[last].append("</div>")
    blocks = []
    for number, content in enumerate(contents):
        blocks += [draw(st.sampled_from(HEADINGS)).format(f"S{number}"), *content]
    return "\n\n".join(blocks) + draw(st.sampled_from(["", "\n"]))


def rendered_sections(text):
    """Render with pyromark alone. Return each section's HTML, and how deep in `<div>` it starts."""
    options = pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_FOOTNOTES
    html = pyromark.html(text + "\n", options=options)
    html = re.sub(r'(?s)<div class="footnote-definition".*?</div>', "", html)
    html = re.sub(r"\s+", " ", html)
    before, *parts = re.split(r"<h2>(S\d)</h2>", html)
    sections, depth = {}, before.count("<div>")
    for name, content in zip(parts[::2], parts[1::2], strict=True):
        sections[name] = (depth, re.sub(r"</?div>|\s", "", content))
        depth += content.count("<div>") - content.count("</div>")
    return sections, depth - before.count("</div>")


@settings(max_examples=300)
@given(pages(), st.data())
def test_a_section_edit_leaves_the_rendering_of_every_other_section_unchanged(page, data):
    before, _ = rendered_sections(page)
    name = data.draw(st.sampled_from(sorted(before)))
    action = data.draw(st.sampled_from(["append", "prepend", "replace_section", "delete_section"]))
    text = None if action == "delete_section" else data.draw(st.sampled_from(CONTENT))

    after, depth = rendered_sections(edited(page, action, section=name, text=text))

    assert (name in after) == (action != "delete_section")
    assert {**after, name: None} == {**before, name: None}
    assert depth == 0


@given(pages())
def test_a_section_with_shared_parts_can_be_sent_back_with_one_change(page):
    for section in parse_sections(page.encode()):
        text = page[section.start : section.end]
        if "Prose" in text:
            new = edited(
                page, "replace_section", section=section.name, text=text.replace("Pro", "Ro")
            )
            assert new.replace("Rose", "Prose").rstrip() == page.rstrip()
