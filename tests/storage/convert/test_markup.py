"""What HTML and LaTeX become."""

import html
import re
import warnings

import pyromark
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.convert.formats import SourceFile

pytestmark = pytest.mark.needs_extra("convert")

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
