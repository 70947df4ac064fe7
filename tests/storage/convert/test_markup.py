"""What HTML, LaTeX and the markup of office files become."""

import html
import re
import warnings

import pyromark
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.convert.formats import SourceFile
from tests.support.sample_files import docx, zipped

pytestmark = pytest.mark.needs_extra("convert")

ODF_NAMESPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "style", "text")
)
GRID = "| a | b |\n| --- | --- |\n"


def convert_page(data, **source):
    from bs4 import UnusualUsageWarning

    from storage.convert import html as convert_html

    data = data if isinstance(data, bytes) else data.encode()
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        return convert_html.convert(SourceFile("html", data, **source)).markdown.strip()


def convert_latex(data):
    from storage.convert import latex

    return latex.convert(SourceFile("tex", data))


@pytest.mark.parametrize(
    ("page", "markdown"),
    [
        ("<title>Tab</title><p>text", "# Tab\n\ntext"),
        ('<?xml version="1.0" encoding="utf-8"?><p>a<!-- b --><svg><text>c</text></svg>', "a"),
        ('<h2>Jobs<a href="#jobs">¶</a></h2>', "## Jobs"),
        ('<h2>Jobs<a href="#jobs">&#8203;</a></h2>', "## Jobs"),
        ('3<span class=sup>2</span> 4<small style="vertical-align:super">2</small>', "3² 4²"),
        (
            '<strike>7</strike>8 <span style="text-decoration:line-through">9</span>1',
            "~~7~~8 ~~9~~1",
        ),
        ('1<span style="display:block">2</span>', "1\n\n2"),
        ("<ruby>漢<rt>a</rt>字<rp>(</rp><rt>b</rt><rp>)</rp></ruby>", "漢(a)字(b)"),
        ("<p>a %% b {% c %}", "a \\%% b \\{% c %}"),
        (
            '<ul><li><div class="checkbox checkbox-on"></div> a<li data-inline-task-id=1>b',
            "- [x] a\n- [ ] b",
        ),
        ("<table><tr><td><h3>a</h3><td><h3>b</h3><tr><td>1<td>2</table>", GRID + "| 1 | 2 |"),
        (
            "<div role=table><div role=row><i role=columnheader>a</i><i role=columnheader>b</i>"
            "</div><div role=row><i role=cell>1</i><i role=cell>2</i></div></div>",
            GRID + "| 1 | 2 |",
        ),
        ("<div class=gutter><pre>1\n2</pre></div><div><pre>a\nb</pre></div>", "```\na\nb\n```"),
        ("<pre>a\nb</pre><div class=line-numbers-wrapper>1<br>2</div>", "```\na\nb\n```"),
        ("<pre><span data-line>a</span><span data-line> b</span></pre>", "```\na\n b\n```"),
        ("<nav>a</nav><main>b</main><dl><dt>c<dd>d</dl>", "a\n\nb\n\nc\n\nd"),
        ("<ol start=3><li>a<ul><li>b</ul><li>c</ol>", "3. a\n   - b\n4. c"),
        ("<ol><li>a<li value=10><p>b<p>c<li>d</ol>", "1. a\n10. b\n\n    c\n11. d"),
        ("<p>snake_case, a < b, x = 1 + 2", "snake_case, a < b, x = 1 + 2"),
        ('<pre><code class="language-md">```\n*a*</code></pre>', "````md\n```\n*a*\n````"),
        ('<a href="a (1).html">a</a> <a href=" JavaScript:go()">b</a>', "[a](a%20%281%29.html) b"),
        ('<a href="a.html"><h2>Card</h2></a>', "## Card\n\n[a.html](a.html)"),
        ('<img alt="a" src="data:image/png;base64,AA"> <img alt="]" src=b>', r"a ![\]](b)"),
        ("<table><tr><td>a<td>b<tr><td><code>|</code>", GRID + r"| `\|` |"),
        (
            "<table><tr><td>a<td>b<tr><td rowspan=2>c<td>d<tr><td>e",
            GRID + "| c | d |\n|  | e |",
        ),
        ("<table><tr><td>a<tr><td>b<td>c", "| a |  |\n| --- | --- |\n| b | c |"),
        (
            "<table><caption>Of</caption><colgroup><col></colgroup><tr><th>a<th>b</table>",
            f"Of\n\n{GRID}".strip(),
        ),
        (
            "<table><tr><td><h1>Page</h1><td><table><tr><td>a<td>b</table></table>",
            f"# Page\n\n{GRID}".strip(),
        ),
        ("<font>" * 150 + "deep", "deep"),
        ("<html><body><p>a</p></body></html><p>after the end", "a\n\nafter the end"),
    ],
)
def test_html(page, markdown):
    assert convert_page(page) == markdown


CODE = "```\nif a:\n  b\n\n7\n```"
LINES = ["if a:", "  b", "", "7"]
HALF = "<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>"
TEX = '<math><semantics><mi>x</mi><annotation encoding="application/x-tex">x_1</annotation>'
TEX += "</semantics></math>"


def each_line(template):
    return "".join(template.format(n=number, line=line) for number, line in enumerate(LINES, 1))


@pytest.mark.parametrize(
    "page",
    [
        f"<pre><code>{each_line('<div>{line}</div>')}</code></pre>",
        f"<pre>{each_line('<span class=token-line>{line}<br></span>')}</pre>",
        f"""<pre>{each_line('<span class="code-line line-number">{line}</span>')}</pre>""",
        "<pre>" + each_line("<div><div class=gutter>{n}</div><div>{line}</div></div>"),
        "<pre>" + each_line("<span class=line><span class=ln>{n}</span>{line}\n</span>"),
        "<pre>" + each_line("<span style='padding-right: 5px'>{n}</span>{line}\n"),
        "<pre>" + each_line("<span class=line>{line}</span>\n") + "<button>Copy</button>",
        "<code>" + each_line("{line}<br>").replace("  ", "&nbsp; ") + "</code>",
        "<div class=fragment>\n" + each_line("<div class=line>{line}</div>\n"),
        "<table><tr><td><pre>1\n2\n3\n4</pre><td><pre>" + each_line("{line}\n"),
        "<table>" + each_line("<tr><td class=blob-num></td>\n<td class=blob-code>{line}</td>"),
        "<pre><code><table>"
        + each_line("<tr><td class=hljs-ln-numbers></td><td class=hljs-ln-code>{line}</td>"),
    ],
)
def test_highlighted_code_keeps_its_lines_and_loses_its_gutter(page):
    assert convert_page(page) == CODE


@pytest.mark.parametrize(
    ("page", "markdown"),
    [
        ("10<sup>-6</sup> H<sub>2</sub>O 1<sup>st</sup>", "10⁻⁶ H₂O 1<sup>st</sup>"),
        ("<code>2<sup>n+1</sup></code>", "`2^(n+1)`"),
        ("<style>.c{vertical-align:super}</style>m<span class=c>2</span>", "m²"),
        (HALF, r"$\frac{1}{2}$"),
        (
            "<math display=block><msubsup><mi>x</mi><mi>i</mi><mn>2</mn></msubsup><mo>&lt;</mo>"
            "<msqrt><mi>sin</mi><mfenced><mi>a</mi><mi>b</mi></mfenced></msqrt></math>",
            r"$$x_{i}^{2}\lt \sqrt{\operatorname{sin}(a,b)}$$",
        ),
        (f"<span class=katex>{TEX}<span class=katex-html>x1</span></span>", "$x_1$"),
        (f"<span class=mwe-math-element>{TEX}<img src=a alt=x></span>", "$x_1$"),
        (f"<mjx-container><mjx-math>12</mjx-math>{HALF}</mjx-container>", r"$\frac{1}{2}$"),
        (
            f"<p><span class=MathJax_Preview>1</span><span class=MathJax>12{HALF}</span>"
            "<script type=math/tex>a_*</script>",
            "$a_*$",
        ),
        (r"<span class=arithmatex>\(\alpha_*\)</span> \(b\)", r"$\alpha_*$ \\(b\\)"),
        (r"<script src=mathjax.js></script><p>$5 or $6 \[a_*\]", "$5 or $6\n\n$$a_*$$"),
        (
            "<p>In 1990<sup><a href=#fn:a>1</a></sup></p><ol><li id=fn:a><p>b<p>c <a href=#r>↩</a>",
            "In 1990[^1]\n\n[^1]: b\n\n    c",
        ),
        ("1990<a href=notes.html><sup>1</sup></a>", "1990[¹](notes.html)"),
        (
            "<ul><li><input type=checkbox checked><p>a<li><label><input type=checkbox>b</ul>",
            "- [x] a\n- [ ] b",
        ),
        ("<div class=highlight-python><div><pre>a</pre></div></div>", "```python\na\n```"),
        (
            "<table><tr><th>a<th>b<tr><td><pre>c |\n  d</pre><td>e\nf<br>g<ul><li>h<li>i</ul>",
            GRID + r"| `c \|`<br>`  d` | e f<br>g<br>- h<br>- i |",
        ),
        ("<table><tr><td>a<td>b<tr><td>1<td><pre>c</pre>", GRID + "| 1 | `c` |"),
        (
            "<table><tr><th>a<th>b<tr><td>c<td><table><tr><td>1<td>2<tr><td>3</table></table>",
            GRID + "| c | 1; 2<br>3 |",
        ),
    ],
)
def test_html_keeps_what_changes_its_meaning(page, markdown):
    assert convert_page(page) == markdown


def test_office_files_keep_superscripts_and_checkboxes():
    from storage.convert import office

    def run(properties, text):
        return f"</w:t></w:r><w:r><w:rPr>{properties}</w:rPr><w:t>{text}"

    raised = '<w:vertAlign w:val="superscript"/>'
    lowered = '<w:position w:val="-2"/><w:sz w:val="19"/>'
    word = f"10{run(raised, '-')}{run(raised, 5)}{run('', 'x')}{run(lowered, 'i')}{run('', '.')}"
    styles = "".join(
        f'<style:style style:name="{name}"><style:text-properties style:text-position="{at} 58%"/>'
        "</style:style>"
        for name, at in (("up", "33%"), ("down", "sub"))
    )
    content = f"""<office:document-content {ODF_NAMESPACES}>
    <office:automatic-styles>{styles}</office:automatic-styles><office:body><office:text>
    <text:p>10<text:span text:style-name="up">-5</text:span>x<text:span
    text:style-name="down">i</text:span>.</text:p></office:text></office:body>
    </office:document-content>"""
    files = {
        "docx": docx(word),
        "odt": zipped(
            {"mimetype": "application/vnd.oasis.opendocument.text", "content.xml": content}
        ),
        "rtf": rb"{\rtf1 10{\super\u8722?5}x\sub i\nosupersub .\par}",
    }
    for name, data in files.items():
        assert "10⁻⁵x<sub>i</sub>." in office.convert(SourceFile(name, data)).markdown, name
    assert "\n- [x] Done" in office.convert(SourceFile("docx", docx("☒ Done"))).markdown
    assert "\n☒ Yes ☐ No" in office.convert(SourceFile("docx", docx("☒ Yes ☐ No"))).markdown


def test_paragraphs_in_a_monospace_font_are_code_unless_nearly_all_are():
    from storage.convert import office

    def convert(prose):
        line = '<w:p><w:r><w:rPr><w:rFonts w:ascii="Consolas"/></w:rPr>'
        line += '<w:t xml:space="preserve">{line}</w:t></w:r></w:p>'
        word = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
        body = f"<w:body>{prose}{each_line(line)}</w:body>"
        parts = {
            "word/styles.xml": f"<w:styles {word}/>",
            "word/document.xml": f"<w:document {word}>{body}</w:document>",
        }
        return office.convert(SourceFile("docx", zipped(parts))).markdown.strip()

    assert convert("<w:p><w:r><w:t>Run:</w:t></w:r></w:p>") == f"Run:\n\n{CODE}"
    assert "```" not in convert("")


@given(st.text("ab1 \n.)#>+-=*_`~[]()<&;!\\|:", max_size=12))
def test_the_text_of_a_page_stays_text(text):
    markdown = convert_page(f"<p>{html.escape(text)}</p>")
    shown = re.sub("</?p>", "", pyromark.html(markdown))
    assert "<" not in shown
    assert html.unescape(shown).split() == text.split()


@pytest.mark.parametrize(
    ("declaration", "encoding", "header"),
    [
        ("", "utf-8", None),
        ("<meta charset=ISO-8859-2>", "iso-8859-2", None),
        ('<meta http-equiv=Content-Type content="text/html; charset=cp1250">', "cp1250", None),
        ("<meta charset=ISO-8859-2>", "utf-16", None),
        ("<meta charset=utf-16>", "utf-8", None),
        ("<meta charset=utf-8>", "iso-8859-2", "latin2"),
    ],
)
def test_the_charset_comes_from_the_bom_the_server_or_the_page(declaration, encoding, header):
    assert convert_page(f"{declaration}<p>Żółć".encode(encoding), charset=header) == "Żółć"


def test_links_resolve_against_the_base_url():
    page = '<base href="/docs/"><a href="a.html">a</a>'
    assert convert_page(page, url="http://site.test/x") == "[a](http://site.test/docs/a.html)"


@pytest.mark.parametrize(
    ("source", "markdown"),
    [
        (
            r"\title{A}\author{B \and C}\section*{D}\subsection[e]{E}",
            "# A\n\nB , C\n\n## D\n\n### E",
        ),
        (
            "one\r\ntwo % not\r\n\r\n\\emph{a} \\textbf{b} \\texttt{c\\_d}",
            "one two\n\n*a* **b** `c_d`",
        ),
        (r"5\% of <b> -- ``a''", r"5% of \<b> – “a”"),
        (r"$a_1 * b$ \[ \frac{1}{2} \]", "$a_1 * b$\n\n$$\\frac{1}{2}$$"),
        (r"\url{http://a.test/b%20c} d", "[http://a.test/b%20c](http://a.test/b%20c) d"),
        ("\\begin{lstlisting}[a=b]\n5 % {\n\\end{lstlisting}\\verb|%|", "```\n5 % {\n```\n\n`%`"),
        (r"\newcommand{\hi}[2][Hello]{#1, #2}\hi{you} \hi[Bye]{all}", "Hello, you Bye, all"),
        (
            r"\begin{enumerate}\item a\begin{itemize}\item[b] c\end{itemize}\end{enumerate}",
            "1. a\n   - **b** c",
        ),
        (r"\begin{tabular}{ll}a&b\\\multicolumn{2}{c}{c}\end{tabular}", GRID + "| c |  |"),
        (r"10\textsuperscript{6} H\textsubscript{2}O", "10⁶ H₂O"),
        (r"a\footnote{b} \cite{c}", r"a (b) \[c\]"),
    ],
)
def test_latex(source, markdown):
    converted = convert_latex(source.encode())
    assert (converted.markdown.strip(), converted.warnings) == (markdown, ())


def test_latex_says_what_it_did_not_understand():
    markdown, warnings = convert_latex(b"\\shout{a}\n\\input{b}\nc} d")
    assert markdown.split() == ["a", "c", "d"]
    assert [warning.rpartition(": ")[2] for warning in warnings] == [
        "check the text",
        "b",
        "\\shout",
    ]
    assert "line 3" in warnings[0]


def test_latex_is_read_in_its_input_encoding():
    data = "\\usepackage[latin2]{inputenc}\nŻółć".encode("iso-8859-2")
    assert convert_latex(data).markdown.strip() == "Żółć"
