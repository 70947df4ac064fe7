"""How the dialects of Markdown are rendered, and that an author's text stays text."""

import re
from html.parser import HTMLParser
from typing import ClassVar

import pytest
from bs4 import BeautifulSoup
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pygments.lexer import RegexLexer
from pygments.token import Token

from storage.errors import TooLarge
from storage.rendering import code
from storage.rendering.placeholders import MARK
from storage.rendering.render import render
from storage.rendering.types import Page, RenderRequest


def rendered(text, **page):
    html = render(RenderRequest(Page(text.encode(), **page))).html
    html = html.replace(' rel="noopener noreferrer"', "")
    return re.sub(r"\s*\n\s*(?=<)|(?<=>)\s*\n\s*", "", html)


def callout(family, title, content):
    title = f'<p class="md-title">{title}</p>'
    return f'<div class="md-callout" data-callout="{family}">{title}{content}</div>'


def folded(family, title, content, state=""):
    opening = f'<details class="md-callout" data-callout="{family}"{state}>'
    return f'{opening}<summary class="md-title">{title}</summary>{content}</details>'


def tab(title, content):
    return f'<div class="md-tab"><p class="md-title">{title}</p>{content}</div>'


def tabs(*each):
    return f'<div class="md-tabs">{"".join(each)}</div>'


B = "<p>b</p>"
DISPLAY_A = '<span class="md-math"><math display="block"><mi>a</mi></math></span>'


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("+++\na = 1\n+++\nb", B),
        ("a:: b\n\nc", "<p>c</p>"),
        ("a %%b [[c]]%%c\n\n%%\n# d\n%%\n*e*", "<p>a c</p><p><em>e</em></p>"),
        ("{% include a.html %}\n# b\n{: .c }", "<h1>b</h1>"),
        ("## a {#b .c}", "<h2>a</h2>"),
        ("> [!WARNING]\n> b", callout("warning", "Warning", B)),
        ("> [!faq]- *A*\n> b", folded("question", "<em>A</em>", B)),
        ("> [!own]+\n> > [!bug]", folded("note", "Own", callout("danger", "Bug", ""), ' open=""')),
        ('{{% alert title="A" color=warning %}}\nb\n{{% /alert %}}', callout("warning", "A", B)),
        ('!!! note "A"\n\n    b\n\n+ c', callout("note", "A", B) + "<ul><li><p>c</p></li></ul>"),
        ("??? tip\n    b", folded("tip", "Tip", B)),
        (":::tip[A `c`]\nb\n:::", callout("tip", "A <code>c</code>", B)),
        ("b\n{: .tip wide}", callout("tip", "Tip", B)),
        ("b\n{: .note}", callout("note", "Note", B)),
        ("{: .tip }\n> b", callout("tip", "Tip", f"<blockquote>{B}</blockquote>")),
        ("```ad-tip\ntitle: A\nb\n```", callout("tip", "A", B)),
        ('=== "A"\n\n    b\n\n=== "C"\n    b', tab("A", B) + tab("C", B)),
        ('<Tabs>\n    <Tab label="A">\n\n        b\n\n    </Tab>\n</Tabs>', tabs(tab("A", B))),
        ("{{< tabs >}}\n{{% tab A %}}\nb\n{{% /tab %}}\n{{< /tabs >}}", tabs(tab("A", B))),
        (
            "{% capture a %}\n*b*\n{% endcapture %}\n\n{% include code.html c1=a %}",
            tabs(tab("c1", '<pre data-language="c1"><code>*b*</code></pre>')),
        ),
        ("---\nv: <i>\n---\na {{% param v %}} {{ page.v }}", "<p>a &lt;i&gt; &lt;i&gt;</p>"),
        ("---\nv: a *b*\n---\n{{% param v %}} {{ page.v }} c", "<p>a <em>b</em> a *b* c</p>"),
        ("a\n: b", f'<p>a</p><div class="md-definition">{B}</div>'),
        ("> $$\n> a\n> $$", f"<blockquote>{DISPLAY_A}</blockquote>"),
        ("```math\na\n```", DISPLAY_A),
        ("$a$ $5 {{ d_*e* }}", "<p><math><mi>a</mi></math> $5 {{ d_*e* }}</p>"),
        (
            r"$\no<$",
            r'<p><span class="md-error"><code>$\no&lt;$</code> '
            r'<small>Unknown command "\no".</small></span></p>',
        ),
        ("<div>\n# a\n**b**\n</div>", "<div><h1>a</h1><p><strong>b</strong></p></div>"),
        (
            "{{< highlight sh >}}\n# <script>\n{{< /highlight >}}",
            '<pre data-language="sh"><code><span class="md-comment"># &lt;script&gt;</span>'
            "</code></pre>",
        ),
        (
            '```x1 title="<a>"\nb\n```',
            '<p class="md-code-title">&lt;a&gt;</p><pre data-language="x1"><code>b</code></pre>',
        ),
        (
            "```json\nGET /not\n1\n```",
            '<pre data-language="json"><code><span class="md-keyword">GET</span> /not'
            '<span class="md-constant">1</span></code></pre>',
        ),
        ("```mermaid\na<b\n```", '<pre class="md-diagram"><code>a&lt;b</code></pre>'),
        ("    {% a %}\n\n`{% b %}`", "<pre><code>{% a %}</code></pre><p><code>{% b %}</code></p>"),
        ("[a]({% link b.md %})", '<p><a href="%7B%%20link%20b.md%20%%7D">a</a></p>'),
        ("[a](<b c.md?d&copy=1>)", '<p><a href="b%20c.md?d&amp;copy=1">a</a></p>'),
        ("[[a#b]] [[c |*d*]]", '<p><a href="a#b">a &gt; b</a> <a href="c"><em>d</em></a></p>'),
        ("![a|30](b.png)", '<p><img width="30" src="b.png" alt="a"></p>'),
        ("==a *b*== `==c==`", "<p><mark>a <em>b</em></mark> <code>==c==</code></p>"),
        (
            "- [ ] a ^b",
            '<ul><li><span class="md-task">☐</span>a <span id="md-^b"></span></li></ul>',
        ),
        ("- [/] a", '<ul><li><span class="md-task md-other">/</span>a</li></ul>'),
        ("==a = b==", "<p><mark>a = b</mark></p>"),
        ("{::nomarkdown}\n<b>a</b>\n{:/}", "<p><b>a</b></p>"),
        ('{% hint style="bug" %}\nb\n{% endhint %}', callout("danger", "Bug", B)),
        ("#+BEGIN_TIP\nb\n#+END_TIP", callout("tip", "Tip", B)),
        ("[TOC]\n\n## a", '<ul><li><a href="#md-a">a</a></li></ul><h2>a</h2>'),
        ("List<String> <u>a</u>", "<p>List&lt;String&gt; <u>a</u></p>"),
        (
            '![a](b.png#only-dark){ width="9" }',
            '<p><img width="9" class="md-only-dark" src="b.png#only-dark" alt="a"></p>',
        ),
        (
            "(http://a.invalid/b_(c)?d&e). `http://f` [[g|http://h]] i@j.invalid k@l.m:n",
            '<p>(<a href="http://a.invalid/b_(c)?d&amp;e">http://a.invalid/b_(c)?d&amp;e</a>). '
            '<code>http://f</code> <a href="g">http://h</a> '
            '<a href="mailto:i@j.invalid">i@j.invalid</a> k@l.m:n</p>',
        ),
        ("见www.a.invalid。", '<p>见<a href="http://www.a.invalid">www.a.invalid</a>。</p>'),
        (
            "{{< vimeo 12 >}}",
            '<p><a class="md-file" href="https://vimeo.com/12">https://vimeo.com/12</a></p>',
        ),
        ("```\n{{</* a */>}}\n```", "<pre><code>{{&lt; a &gt;}}</code></pre>"),
        (
            '{"nodes": [{"file": "a.md", "subpath": "#b"}]}',
            '<p><img src="a.md#b" alt=""></p>',
        ),
        ('{"nodes": [{"text": "a\\nb"}]}', "<p>a\nb</p>"),
        (f"\u2e28{MARK}0\u2e29 $$a$$", f"<p>\u2e28\ufffd0\u2e29 {DISPLAY_A}</p>"),
        (">" * 200 + "<b>", f"<pre>{'&gt;' * 200}&lt;b&gt;</pre>"),
    ],
)
def test_dialects_are_shown_as_a_reader_would_see_them(text, html):
    assert rendered(text) == html
    assert rendered("\ufeff" + text.replace("\n", "\r\n")) == html


@pytest.mark.parametrize(
    "text",
    [
        *("$|x|$", "$P(a | b)$", "$2 + 2$", r"$2 \pi$", r"$\{a\}$", r"${a \over b}$", "$n$th"),
        *(r"$\frac{{a}}{b}$", "$a^{**}$", "$`a`$", r"\(a^2\)", r"\( \pi \)", "|a|\n|-|\n|$\\|b$|"),
        r"$$\require{cancel}\cancel{a}$$",
    ],
)
def test_math_is_found(text):
    assert rendered(text).count("<math") == 1


@pytest.mark.parametrize(
    "text",
    [
        *("$5 and 6$", "$5-$6", "Price ($) or cost ($)", "${A}/${B}", "| $a | b$ |", "|$|$|"),
        *(r"a\(s\)", r"\(my\_name\)", r"\(2^16\)", r"\(C:\\temp\)", r"$\{a\}$\{b\}", r"$a\-$"),
    ],
)
def test_prices_variables_and_escapes_are_not_math(text):
    assert "<" not in rendered(text).removeprefix("<p>").removesuffix("</p>")


@pytest.mark.parametrize(
    "fence",
    [
        "``` py title='t' {2-3}\na\n'b\n c\nd",
        '``` { .py title="t" hl_lines="2 3" }\na\n"""b\nc"""\nd',
        '```py {hl_lines=[2,"3-3"], filename="t"}\na\nb\nc\nd',
        '```py title="t"\na\n# highlight-next-line\nb\n# highlight-start\nc\n# highlight-end\nd',
    ],
)
def test_a_fence_has_a_title_and_highlighted_lines(fence):
    page = BeautifulSoup(render(RenderRequest(Page(f"{fence}\n```".encode()))).html, "html.parser")
    assert (page.p.text, page.pre["data-language"]) == ("t", "py")
    assert [line.text.strip("\"' \n") for line in page.select("code > mark")] == ["b", "c"]
    assert page.code.text.count("\n") == 4


def test_a_note_keeps_its_line_breaks_unless_it_is_wrapped_or_on_a_site():
    note = {"collection": "c", "is_site": False}
    assert rendered("a\nb\\\nc", **note) == "<p>a<br>b<br>c</p>"
    assert rendered("> [!tip] A\n> a\n> b", **note) == callout("tip", "A", "<p>a<br>b</p>")
    assert "<br>" in rendered(f"{'word ' * 14}end.\nNext", **note)
    assert "<br>" not in rendered(f"{'word ' * 14}and\nso on.\nNext", **note)
    assert "<br>" not in rendered("a\nb", collection="c")
    assert "<br>" in rendered("a\n[[b]]", collection="c")


def test_a_formula_that_would_overflow_the_stack_is_shown_as_source():
    html = rendered(f"$${'{' * 50_000}a{'}' * 50_000}$$\n\n*b*")
    assert html.endswith("2,000 commands and groups.</small></span><p><em>b</em></p>")


def test_code_stays_plain_once_a_lexer_takes_too_long(monkeypatch):
    class Backtracking(RegexLexer):
        tokens: ClassVar = {"root": [(r"(a+)+b", Token.Keyword)]}

    monkeypatch.setattr(code, "_MAX_LEXER_SECONDS", 0.05)
    monkeypatch.setattr(code, "_find_lexer", lambda _: Backtracking())
    html = rendered(f"```x\n{'a' * 60}\n```\n```x\nab\n```")
    assert "a" * 60 in html
    assert "<span" not in html


def test_a_text_that_multiplies_into_huge_html_is_refused():
    with pytest.raises(TooLarge, match="its HTML"):
        rendered(f"---\nv: {'a' * 10_000}\n---\n" + "{{ page.v }} a " * 2000)


def test_footnotes_are_numbered_by_use_and_listed_at_the_end():
    html = rendered("[^b]: Second\n\nOne^[First] two[^B] `^[code]`\n\nEnd")
    assert re.sub("<[^>]*>|↩\ufe0e", "", html) == "One1 two2 ^[code]EndFirst Second "
    assert set(re.findall('href="#([^"%]+)"', html)) <= set(re.findall('id="([^"]+)"', html))


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "style", "svg", "iframe", "form", "input", "button", "source")
        for name, value in attributes:
            assert name != "style"
            assert not name.startswith("on")
            if name in ("class", "id"):
                assert all(
                    word.startswith("md-") for word in value.split()[: 1 if name == "id" else None]
                )
            if name in ("href", "src"):
                assert not value.lower().startswith(("javascript:", "data:text"))
                assert tag not in ("audio", "video")
            assert name != "data-style" or "(" not in value


PIECES = [
    *("\n", "\n\n", " ", "    ", "> ", "- ", "# ", "|", '"', "a", "é", "`", "```", "```mermaid\n"),
    *(
        "[[",
        "]]",
        "![[",
        "![",
        "[",
        "](",
        ")",
        "^[",
        "]",
        "[^a]",
        "[^a]: ",
        " ^id",
        "==",
        "%%",
        "#a",
    ),
    *("$", "$$", r"\text{", "}", "[!note]-", '!!! tip "', '=== "', ":::tip ", ":::", "{: .note}"),
    *("{{% tab ", " %}}", "{{% /tab %}}", '<Tab label="', '">', "</Tab>", "<!--", "-->", "{:toc}"),
    *("<img src=x onerror=a>", "<script>a</script>", "<svg onload=a>", "</svg>", "<a href=", ">"),
    *("javascript:a", "data:text/html,a", '<video src="//a/b.mp4">', '<p class="toast" id="view">'),
    *("http://a", "a@b.c", "\\(a^b", "\\)", "{ width=1 }", "<name>", "[TOC]", "```a {1} title='"),
    *('<math><mi data-style="color:url(a)">', "<mtext><table><style>", "%EF%B7%900~", "</li>"),
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.sampled_from([None, "c"]))
@example("".join(PIECES), "c")
def test_any_mix_of_syntax_renders_and_nothing_in_it_can_run(text, collection):
    html = render(RenderRequest(Page(text.encode(), collection), line=2)).html
    assert MARK not in html
    Inspector().feed(html)
