import json
from urllib.request import ProxyHandler, Request, build_opener

from playwright.sync_api import expect

from tests.support.ports import free_port

A = {"collection": "notes", "key": "a.md"}


def call_as(visit, name, route, **fields):
    body = json.dumps({"collection": "notes"} | fields).encode()
    request = Request(f"{visit.daemon.rest_url}/{route}", body, {"X-Client-Name": name})
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)


def undo_button_of(entry):
    return entry.get_by_role("button", name="Undo", exact=True).first


def test_a_change_and_all_of_an_agents_are_undone_from_the_feed(serve):
    visit = serve()
    page = visit.page
    visit.expect_failures(409)
    text = "The old hive.\n\n\n今日は晴れです。\n\n\nEnd.\n"
    visit.add("a.md", text)
    many = [{"key": f"many/{number}.md", "contentMd": "Text"} for number in range(40)]
    call_as(visit, "tidy", "add-batch", documents=many)
    edited = text.replace("old", "new").replace("晴れ", "雨")
    call_as(visit, "tidy", "add", key="a.md", contentMd=edited)
    call_as(visit, "ann", "add", key="a.md", contentMd=edited.replace("new", "big"))
    visit.open("changes")
    authors = page.locator(".author h2")
    expect(authors).to_contain_text(["ann via REST", "tidy via REST", "An unnamed client"])
    anns, tidys = (page.locator(".author", has_text=f"{name} via") for name in ("ann", "tidy"))
    expect(tidys.locator("mark")).to_have_text(["old", "new", "晴れ", "雨"])
    tidys.get_by_text("40 changes").click()
    tidys.get_by_role("button", name="Show more").click()
    expect(tidys.locator("details .change")).to_have_count(40)
    tidys.get_by_text("40 changes").click()

    undo_button_of(tidys).click()
    expect(page.get_by_role("alert")).to_contain_text("'a.md' was later updated by 'ann'")
    visit.audit()
    undo_button_of(anns).click()
    expect(authors.first).to_have_text("Web console (mddbd-console)")
    assert visit.text_of("a.md") == edited
    visit.button("Redo").click()
    expect(undo_button_of(anns)).to_be_visible()
    assert "big" in visit.text_of("a.md")

    call_as(visit, "ann", "add", key="a.md", contentMd=edited.replace("End", "Fin"))
    page.get_by_label("Author").select_option("tidy")
    expect(authors).to_have_count(1)
    visit.button("Undo all since…").click()
    visit.sees("This reverses 41 changes in 41 documents. It deletes 40 documents.")
    visit.audit()
    page.get_by_role("dialog").get_by_label("Since").select_option("1h")
    visit.agree("Undo")
    visit.sees("Undone in 41 documents.")
    assert visit.text_of("a.md") == text.replace("End", "Fin")


def test_history_shows_every_kind_of_change_with_a_way_back(serve):
    visit = serve()
    page, rest = visit.page, visit.daemon.rest
    long_line = "word " * 500
    text = "".join(f"Line {number}\n" for number in range(100)) + f"{long_line}one\n"
    visit.add("a.md", text)
    visit.add("a.md", text.replace("one", "two"))
    visit.add("a.md", text.replace("one", "two"), meta={"status": ["draft"]})
    rest("set-ttl", **A, ttl=86400)
    rest("move", **A, newKey="b.md")
    rest("delete", collection="notes", key="b.md")
    visit.open("changes")
    page.get_by_role("link", name="a.md").last.click()
    visit.sees("This document is deleted")
    visit.open("history", **A)
    visit.sees("a.md was moved to b.md")
    entries = page.locator(".change")
    kinds = entries.locator(".top > .badge")
    expect(kinds).to_have_text(["Deleted", "Moved", "TTL", "Meta", "Edited", "Added"])
    expect(entries.nth(2)).to_contain_text("had no TTL")
    expect(entries.nth(3).locator("ins")).to_have_text("+status: draft")
    expect(entries.nth(4).locator("mark")).to_have_text(["one", "two"])
    entries.nth(4).locator("ins button").click()
    expect(entries.nth(4).locator("ins")).to_have_text(f"+{long_line}two")
    entries.last.get_by_role("button", name="Show 96 more lines").click()
    expect(entries.last.locator("ins")).to_have_count(101)
    visit.audit()

    undo_button_of(entries.first).click()
    expect(entries).to_have_count(7)
    undo_button_of(entries.filter(has_text="a.md → b.md")).click()
    expect(page.get_by_role("navigation", name="Folders")).to_contain_text("a.md")
    assert rest("get", **A)["meta"] == {"status": ["draft"]}
    entries.last.get_by_role("button", name="Restore").click()
    expect(visit.link("Edit")).to_be_visible()
    assert visit.text_of("a.md") == text


def test_the_feed_is_live_and_misses_nothing_across_a_restart(serve, workspace):
    port = str(free_port())
    visit = serve(MDDB_HTTP_PORT=port)
    visit.expect_failures("ERR_")
    rows = visit.page.locator(".feed .name")
    visit.add("a.md", "")
    visit.page.clock.install()
    visit.open("changes")
    visit.sees("Live")
    visit.daemon.rest("move", **A, newKey="b.md")
    expect(rows).to_have_text(["notes / a.md → b.md", "notes / a.md"])
    visit.daemon.stop()
    visit.sees("Reconnecting")
    workspace.write({"in/c.md": "C"})
    workspace.run("import", "in", "--collection", "notes")
    workspace.serve(MDDB_HTTP_PORT=port)
    expect(rows).to_have_text(["notes / c.md", "notes / a.md → b.md", "notes / a.md"])
    visit.sees("Command line (mddbd-cli)")
    visit.page.clock.fast_forward("05:00")
    expect(visit.page.locator("time").first).to_contain_text("minutes ago")
