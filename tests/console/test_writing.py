import re

import pytest
from playwright.sync_api import expect

A = {"collection": "notes", "key": "a.md"}


def saved(visit):
    expect(visit.link("Edit")).to_be_visible()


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
    visit.sees("This version was saved")
    page.go_back()
    visit.sees_heading("History")
    visit.button("Restore").click()
    visit.button("Delete").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    visit.sees_heading("History")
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


def test_leaving_a_document_cancels_a_delete_dialog_that_has_not_opened(serve):
    visit = serve()
    page = visit.page
    visit.add("a.md", "One.\n")
    visit.open("document", **A)
    held = []
    page.route("**/v1/stats*", lambda route: held.append(route))
    with page.expect_request("**/v1/stats*") as asked:
        visit.button("Delete").click()
    with page.expect_event("requestfailed", lambda request: request == asked.value):
        visit.link("History").click()
    page.unroute_all()
    visit.sees_heading("History")
    expect(page.get_by_role("dialog")).to_have_count(0)
