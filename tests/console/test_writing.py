import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

A = {"collection": "notes", "key": "a.md"}


def editing(visit, text="# A\n\nOne.\n", **fields):
    visit.add("a.md", text, **fields)
    visit.open("edit", **A)
    return visit.page.get_by_label("Markdown")


def saved(visit):
    expect(visit.link("Edit")).to_be_visible()


def test_an_edit_has_a_preview_and_keeps_meta_and_line_ends(serve):
    visit = serve()
    editor = editing(visit, "\ufeff# A\r\n\r\nOne.\r\n", meta={"kind": "x"})
    editor.press("Control+End")
    editor.press_sequentially("**Two.**\n")
    expect(visit.page.get_by_role("region", name="Preview").locator("strong")).to_have_text("Two.")
    visit.audit()
    editor.press("Control+s")
    saved(visit)
    stored = visit.daemon.rest("get", **A)
    assert stored["contentMd"] == "\ufeff# A\r\n\r\nOne.\r\n**Two.**\r\n"
    assert stored["meta"] == {"kind": ["x"]}


def test_a_conflicting_save_shows_both_versions_and_loses_neither(serve):
    visit = serve()
    visit.expect_failures(409, 404)
    editor = editing(visit)
    editor.fill("Mine.")
    visit.add("a.md", "Theirs.")
    visit.page.reload()  # The draft remembers which revision it began from.
    visit.button("Save").click()
    expect(visit.page.get_by_label("Their version")).to_have_value("Theirs.")
    expect(editor).to_have_value("Mine.")
    expect(visit.page.locator(".notice.warning")).to_be_focused()
    visit.audit()

    visit.add("a.md", "Theirs again.")
    visit.button("Save mine, and keep theirs in the history").click()
    expect(visit.page.get_by_label("Their version")).to_have_value("Theirs again.")
    visit.button("Save mine, and keep theirs in the history").click()
    saved(visit)
    history = visit.daemon.rest("revisions", **A, includeContent=True)["revisions"]
    assert [revision["contentMd"] for revision in history[:3]] == [
        "Mine.",
        "Theirs again.",
        "Theirs.",
    ]

    visit.link("Edit").click()
    editor.fill("Mine again.")
    visit.daemon.rest("delete", **A)
    visit.link("notes").click()
    visit.sees("Not saved yet")
    visit.link("a.md").click()
    visit.button("Save").click()
    visit.button("Save mine as a copy").click()
    visit.agree("Save")
    saved(visit)
    assert visit.text_of("a (copy).md") == "Mine again."


def test_a_new_document_never_overwrites_an_existing_one(serve):
    visit = serve()
    visit.expect_failures(409)
    visit.add("a.md", "Old.")
    visit.open("edit", collection="notes", prefix="folder/")
    expect(visit.page.locator("input:invalid")).to_have_value("folder/")
    visit.page.get_by_label("Key").fill("a.md")
    visit.page.get_by_label("Markdown").fill("New.")
    visit.button("Save").click()
    expect(visit.page.get_by_label("Their version")).to_have_value("Old.")
    visit.sees("A document has this key already")
    assert visit.text_of("a.md") == "Old."


def test_two_tabs_keep_a_draft_each(serve):
    first = serve()
    editing(first)
    second = first.another_tab()
    second.open("edit", **A)
    for tab, text in ((first, "First."), (second, "Second.")):
        tab.page.get_by_label("Markdown").fill(text)
    first.page.reload()
    expect(first.page.get_by_label("Markdown")).to_have_value("First.")
    first.button("Save").click()
    saved(first)
    second.page.close()
    first.link("Edit").click()
    expect(first.page.get_by_label("Markdown")).to_have_value("Second.")


def test_text_survives_full_browser_storage_and_a_slow_save(serve):
    visit = serve()
    page, editor = visit.page, editing(visit)
    page.evaluate("localStorage.setItem('x', 'x'.repeat(5 * 1024 * 1024 - 10))")
    editor.fill("Long.")
    visit.sees("too long for the browser")
    visit.link("Status").click()
    visit.sees_heading("Status")
    page.go_back()
    expect(editor).to_have_value("Long.")

    page.evaluate("localStorage.removeItem('x')")
    page.route("**/v1/update", lambda route: (editor.fill("Longer."), route.continue_()), times=1)
    with page.expect_response("**/v1/get"):
        visit.button("Save").click()
    visit.sees("the text that you had not saved")
    expect(page.locator("main[aria-busy]")).to_have_count(0)
    visit.button("Save").click()
    saved(visit)
    assert visit.text_of("a.md") == "Longer."


def test_an_unreachable_server_gives_a_message_and_the_text_is_kept(serve, workspace):
    visit = serve()
    visit.expect_failures("ERR_")
    editor = editing(visit)
    visit.daemon.stop()
    editor.fill("Unsaved.")
    visit.button("Save").click()
    expect(visit.page.get_by_role("alert")).to_contain_text("The server cannot be reached")
    expect(editor).to_have_value("Unsaved.")
    visit.link("Status").click()
    expect(visit.button("Try again")).to_be_visible()

    workspace.serve(MDDB_HTTP_PORT=str(urlsplit(visit.url).port))
    visit.button("Try again").click()
    visit.sees_heading("Status")
    visit.page.reload()
    visit.open("document", **A)
    visit.sees("You have unsaved changes")
    visit.link("Edit").click()
    visit.button("Save").click()
    saved(visit)
    assert visit.text_of("a.md") == "Unsaved."
    expect(visit.page.get_by_text("You have unsaved changes")).to_have_count(0)


@pytest.mark.needs_extra("convert")
def test_files_are_dropped_or_chosen(serve, workspace):
    visit = serve()
    visit.expect_failures(400)
    workspace.write(
        {"in/A.md": "# A", "in/sub/b.html": "<h1>B</h1>", "in/.git/c.md": "", "d.md": "D"}
    )
    workspace.write({"in/bad.md": b"\xff"})
    visit.open("collection", collection="notes", prefix="up/")
    box = visit.page.locator(".drop").bounding_box()
    data = {"items": [], "files": [str(workspace.folder / "in")], "dragOperationsMask": 1}
    devtools = visit.page.context.new_cdp_session(visit.page)
    for step in ("dragEnter", "dragOver", "drop"):
        place = {"x": box["x"] + 20, "y": box["y"] + 20}
        devtools.send("Input.dispatchDragEvent", {"type": step, "data": data, **place})
    visit.sees("Stored 2 of 3 files")
    visit.sees(re.compile(r"in/bad.md\s*its encoding is not UTF-8"))
    visit.audit()
    assert (visit.text_of("up/in/A.md"), visit.text_of("up/in/sub/b.html")) == ("# A", "# B\n")

    held = []
    visit.page.route("**/v1/upload", lambda route: held.append(route))
    with visit.page.expect_request("**/v1/upload"):
        visit.page.locator("[type=file]").set_input_files(workspace.folder / "d.md")
    expect(visit.page.get_by_role("progressbar")).to_be_visible()
    visit.sees("1 of 1: d.md")
    visit.page.locator("[type=file]").set_input_files(workspace.folder / "in/A.md")
    visit.page.unroute_all()
    expect(visit.page.locator(".tree .name")).to_have_text(["in/", "A.md", "d.md"])
    expect(visit.page.locator(".uploads a")).to_have_text(["up/d.md", "up/A.md"])


def test_history_restores_a_revision_and_a_deleted_document(serve):
    visit = serve()
    page = visit.page
    for text in ("One.\n", "Two.\n"):
        visit.add("a.md", text)
    visit.open("history", **A)
    visit.link("View").last.click()
    visit.sees("This is revision 1")
    page.go_back()
    visit.button("Restore").click()
    visit.button("Delete").click()
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.go_forward()
    visit.button("Move").click()
    page.get_by_label("New key").fill("b.md")
    visit.audit()
    visit.agree("Move")
    expect(page.get_by_role("navigation", name="Folders")).to_contain_text("b.md")
    visit.button("Delete").click()
    visit.agree("Delete")
    visit.sees("This document is deleted")
    visit.link("notes").click()
    visit.link("Deleted").click()
    page.get_by_role("link", name="b.md").click()
    visit.button("Restore").first.click()
    saved(visit)
    assert visit.text_of("b.md") == "One.\n"
