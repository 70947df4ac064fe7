import base64
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storage.markdown.model import BlockKind, DocumentModel
from storage.markdown.parse import parse_document

ENCODED = base64.b64encode(random.Random(0).randbytes(300)).decode()


def models(text):
    """Parse a text as it is, and as Windows saves it."""
    return [parse_document(form.encode()) for form in (text, "\ufeff" + text.replace("\n", "\r\n"))]


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("# Plain", "Plain"),
        ("Under\nlined\n===\n", "Under lined"),
        ("# With `code`, *stress* and [a link](x) #", "With code, stress and a link"),
        ("# Lunch with [[Bo|the baker]] &amp; [[Al]]", "Lunch with the baker & Al"),
        ("# Tool [![Build](a.svg)](b) <img alt='Logo' src=c>", "Tool"),
        ("# ![Tool](logo.png)", "Tool"),
        ("# Anchored {#here}", "Anchored"),
        ("# Closed # { #here .wide data-x=1 }", "Closed"),
        ("# GET /{index} {a=b} List<String>", "GET /{index} {a=b} List<String>"),
        ('<h1 align="center">\n  <b>Big</b> name\n</h1>', "Big name"),
        ("<div align=center>\n\n# Wrapped\n\n</div>", "Wrapped"),
        ("```\n# Comment\n```\n# Real", "Real"),
        ("---\n# Comment\na: b\n---\n# Real", "Real"),
        ("## Second\n# \n# {{ page.title }}\n# First", "First"),
        ("Intro\r\r# Old Mac\rText", "Old Mac"),
        ("<p align=center><img src=a.png></p>\n# Under HTML", "Under HTML"),
        ("<h1>\n  **Starred**\n</h1>\n[a](b.md)", "**Starred**"),
        ("# $a*b*c$ costs $5, *or* 6$", "$a*b*c$ costs $5, or 6$"),
        ("# :material-cog: Setup <Badge text='new' /> [¶](#setup)", "Setup"),
        ("# Preface {-}", "Preface"),
        ("export const a = 1;\n\n# After an export", "After an export"),
        ("{{< code file=a >}}\n# Between\n{{< code >}}b{{< /code >}}", "Between"),
        ("#hashtag\n\n    # indented", None),
    ],
)
def test_the_title_is_the_visible_text_of_the_first_level_one_heading(text, title):
    assert [model.title for model in models(text)] == [title, title]


@pytest.mark.parametrize(
    "text",
    [
        "> # No",
        "> [!note]\n> No\n> ===",
        "Text.\n\n- # No",
        "<details>\n<summary>More</summary>\n\n# No\n\n</details>",
        "<details markdown='1'><summary><h1>No</h1></summary>\n# No\n</details>",
        "<table><tr><td>\n<h1>No</h1>\n</td></tr></table>",
        "$$\nNo\n=\nx\n$$",
        "So $$No\n=\nx$$",
        "\\[\nNo\n=\nx\n\\]",
        "\\begin{align}\nNo\n=\n\\end{align}",
        "%%\n\n# No\n\n%%",
        "Text %%a note\n\n# No\nend%%",
        "Text <!--\n\n# No\n-->",
        "{/*\n# No\n*/}",
        "{% comment %}\n# No\n{% endcomment %}",
        "{%- highlight sh linenos -%}\n# No\n{%- endhighlight -%}",
        "{% capture script %}\n# No\n{% endcapture %}",
        "{{< highlight sh >}}\n# No\n{{< / highlight >}}",
        '{{< tabs >}} {{% tab "A" %}}\n\n# No\n\n{{% /tab %}} {{< /tabs >}}',
        "{% raw %}```sh\n# No\n```{% endraw %}",
        "!!! note\n    # No",
        '=== "Tab"\n\n    No\n    ===',
        ":::tip[Title]\n# No\n:::",
        "<Tabs>\n<TabItem value='a'>\n# No\n</TabItem>\n</Tabs>",
        "<Steps>\n\n    # No\n\n</Steps>",
        "{{< code-toggle file=a >}}\n# No\n{{< /code-toggle >}}",
        "<div>\n# No\n</div>",
        "Text <h1>No</h1>",
        "{::comment}\n# No\n{:/}",
        "#+BEGIN_QUOTE\n# No\n#+END_QUOTE",
        "<%*\n# No\n%>",
        "<div>\n<pre>\na\n\n# No\n</pre>\n</div>",
        "<div>\n```sh\na\n\n# No\n```\n</div>",
        "```html\n<div\n```\n> # No",
        "[^1]: Note\n\n    # No",
    ],
)
def test_a_heading_inside_another_block_starts_no_section(text):
    for model in models(f"{text}\n\n# Yes\n"):
        assert [heading.text for heading in model.headings if not heading.is_nested] == ["Yes"]


@pytest.mark.parametrize(
    "opening",
    [
        "$$",
        "It costs $$ here",
        "%%time",
        "100%%",
        "The remainder is 5 %% 2",
        "    %% A comment in indented code",
        "    <!-- Indented --\n\n    --> <!--",
        "<details>",
        "::: module.name",
        "`{% comment %}`",
    ],
)
def test_an_opening_that_nothing_closes_hides_no_heading(opening):
    model = parse_document(f"{opening}\n\n# One\n\n{opening}\n\n# Two\n".encode())
    assert [heading.text for heading in model.headings if not heading.is_nested] == ["One", "Two"]


@pytest.mark.parametrize(
    "html",
    ["<br>", "<img src='a.png'\n  alt='**'>", "<details>\n\na\n\n</details>", "<div>\na\n</div>"],
)
def test_a_heading_directly_under_html_starts_a_section(html):
    for model in models(f"# One\n{html}\n# Two\n"):
        assert [(heading.text, heading.is_nested) for heading in model.headings] == [
            ("One", False),
            ("Two", False),
        ]


def test_headings_have_whole_lines_and_anchors():
    text = (
        "---\na: b\n---\n# Café\n\n## Two\n{: #two .x}\n<h3 id=three>3</h3>\n\n## 4 {/* #four */}"
    )
    model = parse_document(text.encode())
    assert [
        (
            heading.level,
            model.body[heading.start : heading.end].decode(),
            heading.line,
            heading.anchor,
        )
        for heading in model.headings
    ] == [
        (1, "# Café\n", 4, None),
        (2, "## Two\n{: #two .x}\n", 6, "two"),
        (3, "<h3 id=three>3</h3>\n", 8, "three"),
        (2, "## 4 {/* #four */}", 10, "four"),
    ]


def test_a_bullet_starts_a_section_in_a_logseq_outline():
    model = parse_document(b"- ## Monday\n\t- ## Nested\n- ## Tuesday\n")
    assert [heading.is_nested for heading in model.headings] == [False, True, False]


@pytest.mark.parametrize(
    ("text", "visible"),
    [
        ("**S**ave re<span class='x'>use</span> ==H==ot", "Save reuse Hot"),
        ("the [fuse box](a.md 'title') door", "the fuse box door"),
        ("caf&eacute; &#x41; a\\_b `&amp;` \\&amp;", "café A a_b &amp; &amp;"),
        ("10<sup>6</sup> H<sub>2</sub>O a<br>b", "10 6 H2O a b"),
        ("|a|b|\n|-|-|\n|c|d|", "a b c d"),
        (f"![A map](data:image/png;base64,{ENCODED}) x", "A map x"),
        (f"```\nkey: {ENCODED}\n```", "key:"),
        (f"token {ENCODED.replace('+', '-').replace('/', '_')}", "token"),
        ("Max_Size2-" * 20, "Max_Size2-" * 20),
        ("```ad-note\n**a**\n```\nb", "a b"),
        ("[[Page#Part|alias]] ![[a.png|300]] b ^id", "alias a.png b"),
        ("a %%b%% <!-- c --> {% include d.html %} {{ site.e }} {{f}}", "a {{f}}"),
        ('{{% alert title="Mind" color="red" %}}a{{% /alert %}}', "Mind a"),
        ("`{% if a %}` `<!-- b -->` `%%c%%`", "{% if a %} <!-- b --> %%c%%"),
        ("```compressed-json\nN4Ig\n```\n<style>a {}</style>\n\nb", "b"),
        ("import A from './a.js';\n\n<A b={{c: 1}} />\n\nimport duties", "import duties"),
        ("a{: .b} [c](d){target=_blank} up{job='x'}", "a c up{job='x'}"),
        ("<div>\n**S**ave\n</div>", "Save"),
        ("a\\\nb &notanentity;", "a b &notanentity;"),
        ("<ruby>漢<rt>かん</rt>字<rt>じ</rt></ruby>", "漢字"),
        ("{% raw %}{% if a %}{% endraw %}{% endif %}", "{% if a %}"),
        ('{% include note.html content="Hot" %} {{< tabpane text=true >}}', "Hot"),
        ('```json\n{\n\t"type": "excalidraw"}\n```\na', "a"),
        ("- a\n  collapsed:: true\n  :LOGBOOK:\n  CLOCK: [2024]\n  :END:\n  b:: c", "a b:: c"),
        ("arn:$\\{a\\}:$\\{b\\}", "arn:${a}:${b}"),
        ('```js title="app.js" {1}\nrun()\n```', "app.js run()"),
        ("Replace <name> in Map<String>", "Replace <name> in Map<String>"),
    ],
)
def test_visible_text_is_what_a_reader_sees(text, visible):
    for model in models(text):
        assert " ".join(model.visible_text().decode().split()) == visible


@pytest.mark.parametrize(
    ("text", "destinations"),
    [
        ("[a](b.md#c 'd') ![e](<f g.png>) [h]\n\n[h]: i.md", ["b.md#c", "f g.png", "i.md"]),
        ("<a href=a.html>a</a>\n\n<p><img src='b.png'></p>", ["a.html", "b.png"]),
        ("!!! note\n\n    ??? tip\n\n        [a](b.md)", ["b.md"]),
        ("[[a#`b`|c]] [d](</My Notes/e>)", ["a#`b`", "/My Notes/e"]),
        ("<Img src={require('./a.png').default} /> <Img src={a.b} />", ["./a.png"]),
        ("Term\n:   One.\n\n    [a](b.md)", ["b.md"]),
        ("<Card href='/a'>\n\n        [b](c.md)\n\n</Card>", ["/a", "c.md"]),
        ("# Day\n\t- [[A]]\n\t\t- [[B|c]]", ["A", "B"]),
        ('[a]({{< relref "b c.md" >}}#d)', ['{{< relref "b c.md" >}}#d']),
        (
            "{% link a.md %} [b]({{ site.baseurl }}/c/)",
            ["{% link a.md %}", "{{ site.baseurl }}/c/"],
        ),
        ('{{< figure src="a.png" link="yes" >}}', ["a.png"]),
        ("import A from './_a.mdx'\n\n%% [[B]] [c](d.md) %%", ["./_a.mdx", "B", "d.md"]),
        ("<details>\n<summary>a</summary>\nSee [b](c.md), [[D]]\n</details>", ["c.md", "D"]),
        ("import A from './a.png';\n\n<img src={require('./b.png')} />", ["./a.png", "./b.png"]),
        ('<source srcset="a.png 2x,b.png">', ["a.png", "b.png"]),
        ('{{< card relref="/a" image="b.png" >}} {{< run image="nginx:1.2" >}}', ["/a", "b.png"]),
        ("> ````ad-tip\n> [[A]]\n> ```\n> [[no]]\n> ```\n> [b](c.md)\n> ````", ["A", "c.md"]),
        ("1. {{% a %}}\n\nb\n\n    {{% /a %}}\n\n    [c](d.md)", ["d.md"]),
        ("<span id='a'>\n[b](c.md)", ["c.md"]),
        ("<div>\n    <div>\n        [a](b.md)\n    </div>\n</div>", ["b.md"]),
        ("<div className='row'>\n\n    [a](b.md)\n\n</div>", ["b.md"]),
        ("<ul><li>[a](b.md) c[0](d)</li></ul>", ["b.md"]),
        ("[\n<img src='a.png'>\n**b**](c.md)", ["a.png", "c.md"]),
        ("$[[1,2]]$ $f[a](b)$ $5 [c](d.md) 6$", ["d.md"]),
        ("`[[a]]` <code>[b](c)</code> <!-- [[d]] -->\n\n$$[[1]]$$\n\n    [e](f)", []),
    ],
)
def test_links_are_the_spans_of_their_destinations(text, destinations):
    for model in models(text):
        assert [
            model.body[link.start : link.end].decode() for link in model.links()
        ] == destinations


def test_inline_tags_and_tasks():
    text = (
        "#a, #Été/x。 #[[b c]] x#no \\#no `#no` [y](#no) #12 #00ff00 %% #no %%\n\n"
        "- [ ] one\n  1. [x] two\n> - [/] three\n- TODO four\n- [link](a)\n```\n- [ ] code\n```"
    )
    for model in models(text):
        assert model.tags == ["a", "Été/x", "b c"]
        assert [task.state for task in model.tasks()] == [" ", "x", "/", "TODO"]


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("**#a** ==#b== c*#no d=#no e->#no $f #no$", ["a", "b"]),
        (">#a\n\n|x|\n|-|\n|#b<br>#c|", ["a", "b", "c"]),
        (
            "# Day\n- x\n  tags:: a, [[b c]]\n- [tags:: d] `tags:: no` mytags:: no",
            ["a", "b c", "d"],
        ),
    ],
)
def test_tags_in_markup_and_in_properties(text, tags):
    assert [model.tags for model in models(text)] == [tags, tags]


def test_blocks_are_the_leaves_with_their_lines():
    lines = [
        ("PARAGRAPH", 0, "Text\nmore\n"),
        ("LIST_ITEM", 1, "- item\n"),
        ("CODE", 1, "  ```\n  x\n  ```\n"),
        ("PARAGRAPH", 1, "  after\n"),
        ("LIST_ITEM", 2, "  - ![](a.png)\n"),
        ("MATH", 0, "$$\nx\n$$\n"),
        ("TABLE_HEADER", 0, "|a|\n|-|\n"),
        ("TABLE_ROW", 0, "|1|\n"),
        ("RULE", 0, "***\n"),
        ("DEFINITION", 0, "[a]: b\n"),
        ("MARKUP", 0, "{% include a %}\n"),
        ("COMMENT", 0, "<!-- a -->\n"),
        ("HTML", 0, "<p>a</p>\n"),
        ("HEADING", 0, "<h2>b</h2>\n"),
    ]
    model = parse_document("".join(text for _, _, text in lines).encode())
    assert [
        (BlockKind(block.kind).name, block.depth, model.body[block.start : block.end].decode())
        for block in model.blocks()
    ] == lines


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (">" * 200 + " é", "nests deeper than 100 levels"),
        ("<A1a>\n\n" + " " * 1000 + "é\n\n</A1a>", "nests deeper than 100 levels"),
        ("# é\n" * 50_001, "has more than 50,000 headings"),
    ],
    ids=["quotes", "indentation", "headings"],
)
def test_a_text_past_a_limit_is_read_as_plain_text(text, reason):
    model = parse_document(f"---\na: b\n---\n{text}".encode())
    assert (model.plain_text_reason, model.headings) == (reason, [])
    shown = (model.visible_text(block.start, block.end).decode() for block in model.blocks())
    assert "".join(shown).split() == text.split()


PIECES = [
    *"[]()<>!#|`\\\"' :\n\r\t\0é^=-*_{}",
    *["[[", "]]", "](", "]: ", "a.md", "> ", "- ", "\n\n", "\r\n", "---\n", "    ", "```", "# "],
    *["$$", "%%", "<!--", "-->", "{{<", ">}}", "{%", "%}", " a ", "!!! a", ":::", "{#a}", "&amp;"],
    *["<Ab>", "</Ab>", "<h1>", "</h1>", "<a href=", " alt=é", "<div>", "[^1]", "|-|\n", "{: .a}"],
    *["<br>\n", "**", "$", "{% raw %}", "{% endraw %}", "tags:: ", "collapsed:: true\n", "<pre>"],
    *["```ad-a\n", "<h2>a</h2>", "{{% /a %}}"],
]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_has_a_consistent_model(text):
    body = text.encode()
    model = parse_document(body)
    assert DocumentModel.unpack(body, model.pack()) == model
    assert len(model.aligned_text) == len(body)
    assert model.aligned_text.count(b"\n") == body.count(b"\n")
    sections = [heading for heading in model.headings if not heading.is_nested]
    for spans in (model.blocks(), model.links(), sections):
        offsets = [offset for span in spans for offset in (span.start, span.end)]
        for start, end in pairwise([model.content_start, *offsets, len(body)]):
            assert start <= end
            model.visible_text(start, end).decode()
