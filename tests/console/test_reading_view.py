"""The document page: what a note's syntax becomes, and what the page may load for it."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.console import CLOSED, PASSWORD
from tests.support.sample_images import png
from tests.support.waiting import eventually_sync

FILLER = "Words to fill the page.\n\n" * 40
NOTE = f"""---
tags: [garden]
next: "[[Thyme]]"
---
==Bright==%%unseen%% text[^1], $a^2$ and $\\oops$. Go to [[#^deep]], [[Thyme#^water|water]].

![[bed.png|60]] ![[leaf.svg]] ![[song.wav]] ![[plan.pdf]] ![[absent.png]]
![dot](data:image/svg+xml;base64,PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciLz4=)

- [x] Dig

> \u05e9\u05dc\u05d5\u05dd

=== "Python"

    ```python
    import hives
    ```

=== "Shell"

    Count them.

![[Thyme#Sowing]]

{FILLER}> [!faq]- Why?
> Because. ^deep

{FILLER}[^1]: A footnote.
"""
THYME = f"# Thyme\n\n{FILLER}## Sowing\n\nIn April.\n\n## Care\n\nSeldom. ^water\n\n{FILLER}"
SCRIPTED_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="alert(1)">'
    '<script>alert(2)</script><image href="URL/in-svg.png"/></svg>'
)
HERE = {"collection": "notes", "key": "note.md"}


@pytest.fixture
def image_host():
    """Another host, which serves one picture at every path and records the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["Referer"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(png(40, 20))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_note_is_shown_as_its_author_meant_with_authentication_on(serve, workspace, image_host):
    files = {"note.md": NOTE, "Thyme.md": THYME, "bed.png": png(30, 20), "plan.pdf": "%PDF-1.4"}
    files |= {"leaf.svg": SCRIPTED_SVG.replace("URL", image_host.url), "song.wav": "RIFF"}
    workspace.write({f"vault/{name}": content for name, content in files.items()})
    visit = serve("--watch", "notes=vault", **CLOSED)
    page, article = visit.page, visit.page.locator("article")
    token = visit.daemon.rest("auth/login", username="admin", password=PASSWORD)["token"]
    eventually_sync(
        lambda: visit.daemon.rest("stats", token)["collections"][0]["folder"]["state"] == "watching"
    )
    page.context.add_init_script(f"localStorage.setItem('mddbd.credential', '{token}')")
    visit.open("document", **HERE)

    visit.sees("this collection follows a folder")
    expect(article.locator("mark")).to_have_text("Bright")
    expect(article).not_to_contain_text(re.compile(r"unseen|\[\[|\^deep|\[!"))
    expect(article.locator("blockquote")).to_have_css("direction", "rtl")
    expect(article.locator("math msup")).to_be_visible()
    expect(article.locator(".md-error")).to_have_text('$\\oops$ Unknown command "\\oops".')
    expect(article.get_by_alt_text("bed.png")).to_have_js_property("naturalWidth", 30)
    expect(article.get_by_alt_text("bed.png")).to_have_css("height", "40px")
    expect(article.get_by_alt_text("leaf.svg")).to_have_js_property("naturalWidth", 9)
    expect(article.get_by_alt_text("leaf.svg")).to_have_attribute("src", re.compile("^data:"))
    expect(article.get_by_alt_text("dot")).not_to_have_js_property("naturalWidth", 0)
    expect(article.locator(".md-missing")).to_have_text("absent.png")
    expect(article.locator(".md-embed")).to_contain_text("In April.")
    expect(article.get_by_text("import", exact=True)).to_have_css("color", "rgb(176, 30, 85)")
    expect(page.locator("aside").get_by_role("link")).to_have_text(["garden", "Thyme"])
    visit.audit()

    visit.button("Play song.wav").click()
    expect(article.locator("audio")).to_have_attribute("src", re.compile("^blob:"))
    with page.expect_download() as download:
        visit.link("plan.pdf").click()
    assert download.value.path().read_text() == files["plan.pdf"]
    expect(page.get_by_text("Count them.")).to_be_hidden()
    page.get_by_role("tab", name="Python").press("ArrowRight")
    visit.sees("Count them.")
    expect(page.get_by_text("Because.")).to_be_hidden()
    visit.link("deep").click()
    expect(page.get_by_text("Because.")).to_be_in_viewport()
    visit.link("1").click()
    expect(page.get_by_text("A footnote.")).to_be_in_viewport()
    visit.link("water").click()
    expect(page.get_by_text("Seldom.")).to_be_in_viewport()
    visit.open("document", **HERE | {"key": "Thyme.md"}, line=85)
    expect(page.get_by_text("In April.")).to_be_focused()
    assert image_host.requests == []


def test_diagrams_and_remote_images_reach_no_other_host_without_a_click(serve, image_host):
    visit = serve()
    page, url, requested = visit.page, image_host.url, []
    page.on("request", lambda request: requested.append(request.url))
    remote = f"""[![Badge]({url}/badge.png)]({url}/page) ![]({url}/a.mp4)
<img src="{url}/b.png" srcset="{url}/c.png 2x">
<video src="{url}/d.mp4" poster="{url}/e.png"></video>
<iframe src="{url}/f"></iframe> <svg><image href="{url}/g.png"/></svg>
<img data-attachment="" src="{url}/h.png"> $\\href{{{url}/i}}{{a}}$
"""
    visit.add("note.md", remote)
    visit.open("document", **HERE)
    expect(page.get_by_role("button", name="Load image from 127.0.0.1")).to_have_count(3)
    assert not any("mermaid" in address for address in requested)

    visit.expects_csp_violations = True  # The frame refuses what the next label asks for.
    visit.hosts.add("127.0.0.1")
    label = f"<img src='{url}/j.png' onerror='alert(1)'><script>alert(2)</script>"
    diagrams = [
        "flowchart LR\n  A[One<br>two&nbsp;] --> B",
        f'%%{{init: {{"securityLevel": "loose"}}}}%%\nflowchart LR\n  A["{label}"]',
        "flowchart LR\n  <b>A --> ",
    ]
    visit.add("note.md", remote + "".join(f"\n```mermaid\n{text}\n```\n" for text in diagrams))
    visit.open("document", **HERE)
    figures = page.locator("article figure")
    expect(figures.last).to_contain_text(re.compile(r"<b>A -->.*cannot be drawn", re.S))
    expect(figures.locator("img")).to_have_count(2)
    expect(figures.first.locator("img")).not_to_have_js_property("naturalWidth", 0)
    assert page.frame(url=re.compile("diagram.html")).evaluate("origin") == "null"
    assert image_host.requests == []

    page.get_by_role("button", name="Badge").click()
    expect(page.locator("article iframe")).to_have_css("width", "40px")
    assert image_host.requests == [("/badge.png", None)]


def test_the_address_of_a_moved_or_deleted_note_leads_on(serve):
    visit = serve()
    visit.expect_failures(404)
    visit.add("note.md", "# Bees\n\nThey hum.")
    visit.daemon.rest("move", **HERE, newKey="bees.md")
    visit.open("document", **HERE)
    visit.sees("They hum.")
    assert "key=bees.md" in visit.page.url
    visit.daemon.rest("delete", **HERE | {"key": "bees.md"})
    visit.page.reload()
    visit.sees_heading("This document was deleted")
    visit.link("Read the last version").click()
    visit.sees("They hum.")
    visit.button("Restore").click()
    expect(visit.link("Edit")).to_be_visible()


def test_a_proposer_can_read_its_new_note_which_nobody_else_can_embed(serve):
    visit = serve(**CLOSED)
    visit.expect_failures(404)
    rest = visit.daemon.rest
    token = rest("auth/login", username="admin", password=PASSWORD)["token"]
    key = rest("mcp/keys", token, name="bot", propose=True)["key"]
    visit.add("Live.md", "Stored.", secret=token)
    visit.add("Draft.md", "Pending.", secret=key)
    visit.add("note.md", "![[Live]]", secret=key)
    html = rest("render", token, **HERE, contentMd="![[Draft]] ![[Live]]")["html"]
    assert ("Pending." in html, "Stored." in html) == (False, True)
    visit.page.add_init_script(f"localStorage.setItem('mddbd.credential', '{key}')")
    visit.open("document", **HERE)
    expect(visit.page.locator(".md-embed")).to_contain_text("Stored.")
    expect(visit.link("History")).to_have_count(0)
