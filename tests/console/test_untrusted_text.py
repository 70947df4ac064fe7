"""XSS: scripts in every field. A page that ran one would open a dialog, or violate its CSP."""

import json
import urllib.request

import pytest
from playwright.sync_api import expect

from tests.support import wire

TAGS = "\"'><img src=x onerror=alert(1)><script>alert(2)<\\/script><svg onload=alert(3)>"
LINK = "javascript:alert(4)"
TEXT = f"""# {TAGS}

## `{TAGS}` {LINK}

A needle {TAGS.replace(chr(92), "")} and `<img src=x onerror=alert(5)> needle`.

[one]({LINK}) [two](JaVa&#9;Script:alert(4)) <{LINK}> [[{LINK}]] [three](data:text/html,x)
<a href="{LINK}">four</a> <a href=" vbscript:x" target="_top">five</a> [six](/v1/backup)
![seven]({LINK}) ![eight](https://images.invalid/a.png) [self](a.md)

> [!{LINK}] `{TAGS}`

```{TAGS} title="{LINK}"
{TAGS}
```

{{{{% tab title="\'><img onerror=alert(9)>" %}}}}

$\\text{{<b onclick=alert(10)>}}$ ![[a.md#{LINK}]] ![[{LINK}.png|" onload="alert(11)]]

{{{{% /tab %}}}}

<iframe srcdoc="<script>alert(6)</script>"></iframe><style>body {{ display: none }}</style>
<form action="{LINK}"><button>nine</button></form><base href="https://base.invalid/">
<div id="view" class="toast" style="position: fixed" onclick="alert(7)">ten</div>
<math><mtext><table><mglyph><style><!--</style>
<img title="--&gt;&lt;img src=x onerror=alert(8)&gt;">
"""
DANGERS = """main :is(script, img:not([src^="data:image/svg"]), iframe, style, base, [onload],
    [onerror], [onclick], [style])"""


@pytest.mark.parametrize("name", [TAGS, LINK], ids=["tags", "link"])
def test_untrusted_markup_stays_text_in_every_view(serve, name):
    visit = serve()
    page, here = visit.page, {"collection": name, "key": f"{name}/{name}"}
    meta = {"title": name, "tags": name, name: name, "__proto__": "x", "constructor": "y"}
    for text in ("Earlier.", TEXT):
        visit.add(here["key"], text, name, meta=meta)
    visit.add("a.md", TEXT, name)
    visit.daemon.rest("mcp/keys", name=name)
    hello = json.dumps(wire.initialize(clientInfo={"name": name[:60], "version": "1"})).encode()
    urllib.request.urlopen(visit.daemon.mcp_url, hello).close()

    for view, fields in (
        ("", {"q": "needle"}),
        ("", {"q": name, "collection": name, "filter": json.dumps(["tags", name])}),
        ("collections", {}),
        ("collection", {"collection": name, "prefix": f"{name}/"}),
        ("document", here | {"anchor": name}),
        ("edit", here),
        ("history", here),
        ("changes", {}),
        ("mcp", {"tool": name}),
        ("status", {}),
        ("admin", {}),
    ):
        visit.open(view, **fields)
        expect(page.locator("main")).to_contain_text(name[:40])
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator(DANGERS)).to_have_count(0)
        targets = page.locator("main [href]").evaluate_all("(all) => all.map((a) => a.href)")
        outside = {target for target in targets if not target.startswith(f"{visit.url}#/")}
        assert outside == set(), view

    visit.open("document", **here)
    to_itself = [LINK] * (name == LINK)  # The wikilink then names this document.
    links = [*to_itself, "self", f"a.md > {LINK}"]
    expect(page.locator("article").get_by_role("link")).to_have_text(links)
    expect(page.locator("article :is(form, .toast, #view)")).to_have_count(0)
    buttons = ["eight Load image from images.invalid", "Copy", "'>"]
    expect(page.locator("article button")).to_contain_text(buttons)
    for word in ("one", "four", "ten"):
        page.locator("article").get_by_text(word, exact=True).click()


def test_the_content_security_policy_blocks_injected_scripts(serve):
    visit = serve()
    visit.open()
    visit.page.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(visit.page.locator("body")).to_be_visible()
    with pytest.raises(Exception, match="TrustedHTML"):
        visit.page.evaluate("document.body.innerHTML = '<b>x</b>'")
    visit.page.reload()
    assert visit.errors
    visit.errors.clear()
