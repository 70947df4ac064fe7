import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.errors import Invalid, TooLarge
from storage.markdown import edits
from storage.markdown.edits import Edit, EditAction
from storage.markdown.sections import parse_sections
from tests.support.markdown_generator import bodies

NEW = "NEW one\nNEW two"
PAGE = "# Top\n\nintro\n\n## A\n\none\n\n### Inner\n\ntwo\n\n## B\n\nthree\n"


def edited(old, action, **fields):
    return edits.apply(old.encode(), [Edit(EditAction(action), **fields)]).decode()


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
    action = data.draw(
        st.sampled_from([action for action in EditAction if action is not EditAction.REPLACE])
    )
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
    new = edits.apply(old, [Edit(action, parse_sections(old)[number].name, text=text)])

    inserted = between(old[: body.offset(start)], new, old[body.offset(end) :])
    assert inserted.replace(b"\r\n", b"\n").strip(b"\n").decode() == (text or "")
    pairs = zip(outline(old), body.headings, strict=True)
    assert outline(new) == [heading for heading, (_, at, _) in pairs if not start <= at < end]


@given(bodies(), st.booleans())
def test_adding_to_a_document_keeps_its_front_matter_first_and_its_headings(body, is_append):
    old = body.text
    new = edits.apply(old, [Edit(EditAction.APPEND if is_append else EditAction.PREPEND, text=NEW)])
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
    assert edits.apply(old, [edit]) == before + NEW.replace("\n", line_end).encode() + after


@given(bodies(line_ends=[["\r\n"]]), st.sampled_from(["append", "prepend", "replace_section"]))
def test_text_sent_with_lf_fits_a_crlf_document(body, action):
    old = body.text + b"\r\n"
    for section in parse_sections(old):
        new = edits.apply(old, [Edit(EditAction(action), section.name, text=NEW)])
        assert new.count(b"\n") == new.count(b"\r\n") == new.count(b"\r")


@given(bodies(line_ends=[["\n"], ["\r\n"]]))
def test_a_section_sent_back_as_it_was_read_changes_nothing(body):
    old = body.text
    for section in parse_sections(old):
        text = old[section.start : section.end].decode()
        assert edits.apply(old, [Edit(EditAction.REPLACE_SECTION, section.name, text=text)]) == old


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
    ],
)
def test_an_error_names_the_cause_and_the_candidates(action, fields, message):
    with pytest.raises(Invalid, match=message):
        edited(PAGE, action, **fields)


def test_overlapping_matches_are_ambiguous():
    with pytest.raises(Invalid, match="2 times"):
        edited("aaa", "replace", find="aa", text="b")


def test_edits_apply_in_order():
    rename = Edit(EditAction.REPLACE, find="## B", text="## C")
    assert edits.apply(PAGE.encode(), [rename, Edit(EditAction.DELETE_SECTION, "C")]).endswith(
        b"two\n\n"
    )
    with pytest.raises(Invalid, match=r"nothing was changed: in edits\[1\]"):
        edits.apply(PAGE.encode(), [rename, Edit(EditAction.DELETE_SECTION, "B")])


def test_too_much_work_is_refused():
    append = Edit(EditAction.APPEND, text="x")
    with pytest.raises(TooLarge, match="the limit is 100"):
        edits.apply(b"", [append] * 101)
    with pytest.raises(TooLarge, match="takes 63 edits at a time"):
        edits.apply(b"x" * 2**21, [append] * 100)
