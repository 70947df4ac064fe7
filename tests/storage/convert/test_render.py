"""How the dialects of Markdown are rendered."""

import re

import pytest

from storage.convert.render import RenderRequest, render


def rendered(text):
    return re.sub(r"\s*\n\s*(?=<)|(?<=>)\s*\n\s*", "", render(RenderRequest(text.encode())).html)


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("+++\na = 1\n+++\nb", "<p>b</p>"),
        ("a:: b\n\nc", "<p>c</p>"),
        ("a %%b%%c\n\n%%\n# d\n%%\n*e*", "<p>a c</p><p><em>e</em></p>"),
        ("{% include a.html %}\n# b\n{: .c }", "<h1>b</h1>"),
        ("## a {#b .c}", "<h2>a</h2>"),
        ('{{% alert title="A" %}}\nb\n{{% /alert %}}', "<p><strong>A</strong></p><p>b</p>"),
        ('!!! note "A"\n\n    *b*', "<ul><li><p><strong>A</strong></p><p><em>b</em></p></li></ul>"),
        ("!!! tip\n    b", "<ul><li><p><strong>Tip</strong></p><p>b</p></li></ul>"),
        (
            '<Tabs>\n    <Tab label="A">\n\n        *b*\n\n    </Tab>\n</Tabs>',
            "<p><strong>A</strong></p><p><em>b</em></p>",
        ),
        ("> $$\n> a_*b*\n> $$", "<blockquote><pre><code>a_*b*</code></pre></blockquote>"),
        ("$a*b*<c$ {{ d_*e* }}", "<p>$a*b*&lt;c$ {{ d_*e* }}</p>"),
        ("<div>\n# a\n**b**\n</div>", "<div><h1>a</h1><p><strong>b</strong></p></div>"),
        ("a $$b_*c*$$", "<p>a <code>b_*c*</code></p>"),
        (
            "{{< highlight sh >}}\n# <script>\n{{< /highlight >}}",
            "<pre><code># &lt;script&gt;</code></pre>",
        ),
        ("    {% a %}\n\n`{% b %}`", "<pre><code>{% a %}</code></pre><p><code>{% b %}</code></p>"),
        (
            "[a]({% link b.md %})",
            '<p><a href="%7B%%20link%20b.md%20%%7D" rel="noopener noreferrer">a</a></p>',
        ),
        ('!!! note "<img src=x onerror=a>"', '<ul><li><strong><img src="x"></strong></li></ul>'),
        ("\ufdd00\ufdd0 $$a$$", "<p>\ufffd0\ufffd <code>a</code></p>"),
        (">" * 200 + "<b>", f"<pre>{'&gt;' * 200}&lt;b&gt;</pre>"),
    ],
)
def test_dialects_are_shown_as_a_reader_would_see_them(text, html):
    assert rendered(text) == html
    assert rendered("\ufeff" + text.replace("\n", "\r\n")) == html
