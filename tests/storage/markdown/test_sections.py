import pytest
from hypothesis import given

from storage.errors import Invalid, NotFound
from storage.markdown.editing.edits import Edit, EditAction
from storage.markdown.parse import parse_document
from storage.markdown.sections import find_section
from tests.support.markdown import apply_edits, parse_sections
from tests.support.markdown_generator import bodies

GUIDE = parse_document(b"""\
# Guide
## Install
### Linux
#### Notes
### macOS
## Upgrade
### Linux
## The `--db` flag {#database}
## \xf0\x9f\x9a\x80 Why use it?
## C#
## 1.1
## Caf\xc3\xa9 au lait
## A > B
## Options:
""")


@given(bodies())
def test_sections_lie_where_their_headings_were_put(body):
    expected = [
        (level, start + 1, end, body.offset(start), body.offset(under), body.offset(end))
        for number, (level, start, under) in enumerate(body.headings)
        for end in [body.end_of(number)]
    ]
    found = parse_sections(body.text)
    assert [
        (
            section.level,
            section.start_line,
            section.end_line,
            section.start,
            section.body_start,
            section.end,
        )
        for section in found
    ] == expected


@given(bodies())
def test_section_names_are_unique_and_find_their_section(body):
    outline = parse_sections(body.text)
    assert [find_section(section.name, parse_document(body.text)) for section in outline] == outline
    assert all(0 < len(section.name) < 200 for section in outline)


def test_a_numbered_name_never_collides_with_another_heading():
    outline = parse_sections(b"#\n# (1)\n# A\n# A (1)\n# A\n")
    assert [section.name for section in outline] == ["(2)", "(1)", "A (2)", "A (1)", "A (3)"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("Install", 2),
        ("  install ", 2),
        ("## Install", 2),
        ("Linux (2)", 7),
        ("Install > Linux", 3),
        ("upgrade>linux", 7),
        ("Guide > Notes", 4),
        ("#linux", 3),
        ("#linux-1", 7),
        ("The --db flag", 8),
        ("The `--db` flag", 8),
        ("## The `--db` flag {#database}", 8),
        ("#database", 8),
        ("#the---db-flag", 8),
        ("Why use it?", 9),
        ("C#", 10),
        ("1.1", 11),
        ("#caf%C3%A9-au-lait", 12),
        ("#Café au lait", 12),
        ("café-au-lait", 12),
        ("A > B", 13),
        ("Options", 14),
    ],
)
def test_a_section_is_found_by_heading_path_or_anchor(name, line):
    assert find_section(name, GUIDE).start_line == line


@pytest.mark.parametrize(
    "name",
    ["C++", "C", "1.1.", "### Install", "Upgrade > Notes", "Inst", "Inst…", "", "> >", "x" * 9999],
    ids=lambda name: name[:20],
)
def test_a_name_that_only_resembles_a_heading_is_not_found(name):
    with pytest.raises(NotFound, match=r"the nearest are '.+' \(line \d+"):
        find_section(name, GUIDE)


def test_a_truncated_heading_is_found_by_its_prefix():
    heading = "A long heading " * 30
    model = parse_document(f"# Short\n# {heading}one\n# Not {heading}\n".encode())
    assert find_section(heading[:200] + "…", model).start_line == 2


def test_an_ambiguous_name_lists_the_candidates_unless_a_line_chooses():
    with pytest.raises(Invalid) as raised:
        find_section("Linux", GUIDE)
    assert str(raised.value).endswith(
        "'Linux (1)' (line 3, under 'Install'), 'Linux (2)' (line 7, under 'Upgrade')"
    )
    assert [find_section("Linux", GUIDE, line).start_line for line in (4, 7)] == [3, 7]


def test_an_error_is_short_however_many_candidates_there_are():
    with pytest.raises(Invalid, match="990 more in the outline") as raised:
        find_section("Same", parse_document(b"# Same\n" * 1000))
    assert len(str(raised.value)) < 400
    with pytest.raises(NotFound, match="has no headings"):
        find_section("Same", parse_document(b"Same"))


def test_sections_do_not_overlap_where_lines_end_in_a_lone_cr():
    body = b"# A\rone\r# B\rtwo\r"
    assert [
        (body[section.start : section.end], section.start_line, section.end_line)
        for section in parse_sections(body)
    ] == [
        (b"# A\rone\r", 1, 1),
        (b"# B\rtwo\r", 1, 1),
    ]


BLOCKS = """\
One
two ^para

- a ^item
  - b

  more
- c

^list

| h |
|---|
| 1 |
^table

> q

> r
>
> s ^Quote
"""


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("^para", "One\ntwo ^para\n"),
        ("#^item", "- a ^item\n  - b\n\n  more\n"),
        ("^list", "- a ^item\n  - b\n\n  more\n- c\n\n^list\n"),
        ("#%5Etable", "| h |\n|---|\n| 1 |\n^table\n"),
        ("^quote", "> r\n>\n> s ^Quote\n"),
    ],
)
def test_a_block_id_selects_its_block(name, text):
    section = find_section(name, parse_document(BLOCKS.encode()))
    assert BLOCKS[section.start : section.end] == text
    assert "".join(BLOCKS.splitlines(True)[section.start_line - 1 : section.end_line]) == text


@pytest.mark.parametrize(
    ("name", "line"),
    [("#cafe-the-end", 1), ("#cafe-the-end_1", 2), ("#inline", 3), ("above", 7), ("हिन्दी", 8)],
)
def test_a_section_is_found_by_any_generator_s_slug_or_an_html_anchor(name, line):
    text = (
        "# Café: the - end\n" * 2
        + '# B<a name="inline"></a>\n\n<a id="above"></a>\n\n# C\n# हिन्दी!'
    )
    assert find_section(name, parse_document(text.encode())).start_line == line


def test_a_block_id_above_a_heading_names_its_block_and_not_that_heading():
    assert find_section("^a", parse_document(b"Text ^a\n\n# Next\n")).end_line == 1


@pytest.mark.parametrize(("heading", "name"), [(":rocket: Go", "go"), ("Don\u2019t", "Don't")])
def test_a_name_may_omit_an_emoji_code_or_have_straight_quotes(heading, name):
    assert find_section(name, parse_document(f"# {heading}".encode())).heading == heading


def test_a_nested_heading_is_explained():
    with pytest.raises(NotFound, match=r"line 2 is inside a quote, .* in the section 'A'"):
        find_section("Remember", parse_document(b"# A\n> ## Remember\n"))


@pytest.mark.parametrize(
    ("text", "edited"),
    [
        ("## A\na\n\n<br>\n## B\nb\n", "## A\nnew\n## B\nb\n"),
        ("- ## A\n  collapsed:: true\n\t- a\n", "- ## A\n  collapsed:: true\n\nnew\n"),
        (
            "## A\na\n\n<!-- BEGIN_DOCS -->\n## B\n<!-- END_DOCS -->\n",
            "## A\nnew\n\n<!-- BEGIN_DOCS -->\n\n## B\n<!-- END_DOCS -->\n",
        ),
        (
            "<!-- list-start -->\n## A\na\n<!-- list-end -->\n",
            "<!-- list-start -->\n## A\nnew\n\n<!-- list-end -->\n",
        ),
    ],
)
def test_a_section_s_content_excludes_what_belongs_to_its_heading_or_its_neighbors(text, edited):
    edit = Edit(EditAction.REPLACE_SECTION, "A", text="new")
    assert apply_edits(text.encode(), [edit]).decode() == edited


BRANCHES = "{% if a %}\n## A\na\n\n{% else %}\n## B\nb\n\n{% endif %}\n"


@pytest.mark.parametrize(
    ("text", "edit", "edited"),
    [
        (
            BRANCHES,
            ("replace_section", "A", None, "new"),
            BRANCHES.replace("\na\n", "\nnew\n"),
        ),
        (
            "[a][b]\n## A\na\n\n{% include links.html %}\n",
            ("replace_section", "A", None, "new"),
            "[a][b]\n## A\nnew\n\n{% include links.html %}\n",
        ),
        ("import A from 'a';\n", ("prepend", None, None, "new"), "new\n\nimport A from 'a';\n"),
    ],
)
def test_an_edit_keeps_a_page_s_templates_and_imports_working(text, edit, edited):
    assert apply_edits(text.encode(), [Edit(EditAction(edit[0]), *edit[1:])]).decode() == edited
