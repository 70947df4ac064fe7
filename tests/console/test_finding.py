import re

from playwright.sync_api import expect

from tests.support.accounts import PASSWORD
from tests.support.sample_images import png
from tests.support.waiting import eventually_sync

NOTES = {"collection": "notes"}
FILLER = "".join(f"Paragraph {number}.\n\n" for number in range(60))
_TOP = "element => Math.round(element.getBoundingClientRect().top)"


def drop(visit, path):
    """Drop a file or a folder on the top of the page, away from any drop zone."""
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    devtools = visit.page.context.new_cdp_session(visit.page)
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, "data": data, "x": 5, "y": 99})


def answer(visit, action):
    visit.page.get_by_role("dialog").get_by_role("button", name=action, exact=True).click()


def wait_until_at(visit, locator, top):
    is_there = f"([element, top]) => Math.abs(({_TOP})(element) - top) <= 1"
    visit.page.wait_for_function(is_there, arg=[locator.element_handle(), top])


def test_finding_by_pattern_name_tag_and_link_health(serve):
    visit = serve()
    page = visit.page
    visit.expect_failures(400)
    visit.add("Bees.md", f"# Bees\n\n{FILLER}## Plan\n\nSee [[Hive|the 2 hives]], [[Gone]]. #farm")
    visit.add("Hive.md", "---\naliases: [Skep]\n---\n# Hive\n\n#farm #wood")
    visit.open(q="see")
    expect(page.locator(".passage")).to_contain_text("See the 2 hives, Gone.")
    page.get_by_label("Regex").check()
    page.get_by_role("searchbox").fill("ab(c")
    expect(page.get_by_role("alert")).to_contain_text("at character 3")
    page.get_by_role("searchbox").fill(r"\d HIVES")
    expect(page.locator(".hit mark")).to_have_text("2 hives")
    page.get_by_label("Exact").check()
    visit.sees("Nothing matches")
    page.get_by_role("searchbox").fill("[[hive|")
    expect(page.locator(".hit mark")).to_have_text("[[Hive|")
    page.locator(".passage").click()
    expect(page.locator("article").get_by_text("the 2 hives")).to_be_in_viewport()

    page.keyboard.press("Control+k")
    page.keyboard.type("ske")
    expect(page.get_by_role("option")).to_have_text([re.compile("Hive Skep")])
    visit.audit()
    page.keyboard.press("Enter")
    visit.sees_heading("Hive")

    visit.open("collection", **NOTES, tags=1)
    expect(page.locator(".chip")).to_have_text(["#farm 2", "#wood 1"])
    visit.link("#wood 1").click()
    expect(page.locator(".hit-title")).to_have_text(["Hive"])
    visit.open("collection", **NOTES, links=1)
    expect(page.get_by_role("region", name="Orphans").get_by_role("link")).to_have_text(["Bees.md"])
    visit.audit()
    page.get_by_role("link", name="Line 125 Gone").click()
    editor = page.get_by_label("Markdown")
    expect(editor).to_be_focused()
    assert editor.evaluate("box => box.value.slice(box.selectionStart)").startswith("See [[Hive")

    visit.open("collections")
    for key in ("Bees.md", "Hive.md"):
        visit.daemon.rest("delete", **NOTES, key=key)
    visit.open()
    page.get_by_role("link", name="2 deleted").click()
    visit.link("Deleted").click()
    visit.sees("Hive.md")


def test_back_returns_to_the_same_place(serve):
    visit = serve()
    page = visit.page
    documents = [{"key": f"a/b/{n:02}.md", "contentMd": f"# Word {n}"} for n in range(45)]
    visit.daemon.rest("add-batch", **NOTES, documents=documents)
    visit.add("long.md", f"{FILLER}[[00|Onward]]\n\n{FILLER}")

    def leave_and_return(link):
        link.scroll_into_view_if_needed()
        top = link.evaluate(_TOP)
        link.click()
        expect(page.locator("article h1")).to_contain_text("Word")
        page.go_back()
        wait_until_at(visit, link, top)
        expect(link).to_be_focused()
        return top

    visit.add("c/word.md", "# Word")
    visit.open(q="word")
    visit.button("a 45").click()
    visit.sees("45 matches")
    visit.button("Show more").click()
    expect(page.locator(".hit")).to_have_count(40)
    leave_and_return(page.locator(".hit-title").nth(35))
    visit.open("collection", **NOTES)
    page.get_by_text("a/", exact=True).click()
    page.get_by_text("b/", exact=True).click()
    leave_and_return(page.get_by_role("link", name="40.md"))
    visit.open("document", **NOTES, key="long.md")
    top = leave_and_return(visit.link("Onward"))
    page.reload()
    wait_until_at(visit, visit.link("Onward"), top)


def test_a_dropped_vault_replaces_nothing_unasked(serve, workspace):
    visit = serve()
    page, vault = visit.page, workspace.folder / "vault"
    visit.expect_failures(400, 409)
    files = {"A.md": "![[a.png]]", "b/B.html": "<h1>B</h1>", "a.png": png(), "c.css": ""}
    workspace.write({f"vault/{name}": content for name, content in files.items()})
    workspace.write({"vault/.git/c.md": "", "vault/bad.md": b"\xff", "A.md": "Mine"})
    visit.open()
    drop(visit, vault)
    expect(page.get_by_label("Collection", exact=True)).to_have_value("vault")
    page.get_by_label("Collection", exact=True).fill("notes")
    answer(visit, "Upload")
    visit.sees("Stored 3 of 5 files. Skipped 1. 1 failed.")
    visit.sees(re.compile(r"bad.md\s*its encoding is not UTF-8"))
    visit.audit()
    assert visit.text_of("b/B.html") == "# B\n"
    assert visit.daemon.rest("attachments?collection=notes")["attachments"][0]["isLinked"]

    page.locator("[type=file]").set_input_files(workspace.folder / "A.md")
    visit.sees("A.md already exists")
    visit.add("A.md", "An agent's")
    with page.expect_response(lambda response: response.status == 409):
        answer(visit, "Replace")
    answer(visit, "Skip")
    visit.sees("Stored 0 of 1 file")
    assert visit.text_of("A.md") == "An agent's"

    page.locator("[type=file]").set_input_files([vault / "A.md", vault / "a.png"])
    answer(visit, "Replace all")
    visit.sees("Stored 2 of 2 files")
    assert visit.text_of("A.md") == "![[a.png]]"


def test_only_what_can_work_is_offered(serve, workspace):
    workspace.write({"site/a.md": "# A", "site/bad.md": b"\xff"})
    visit = serve(
        "--watch=site=site",
        MDDB_AUTH_ENABLED="true",
        MDDB_AUTH_JWT_SECRET="s" * 32,
        MDDB_AUTH_ADMIN_PASSWORD=PASSWORD,
    )
    page, rest = visit.page, visit.daemon.rest
    token = rest("auth/login", username="admin", password=PASSWORD)["token"]
    rest("auth/register", token, username="ann", password=PASSWORD)
    for collection in ("site", "drafts"):
        rest(
            "auth/permissions", token, username="ann", collection=collection, read=True, write=True
        )
    eventually_sync(lambda: rest("stats", token)["collections"][0]["folder"]["skippedCount"])
    visit.open("collections")
    page.get_by_label("Username").fill("ann")
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.locator(".tile h2")).to_have_text(["drafts", "site"])
    expect(visit.button("New collection")).to_have_count(0)
    visit.open("collection", collection="site")
    visit.sees("read-only here")
    visit.sees(re.compile("bad.md: .*UTF-8"))
    expect(visit.link("New document").or_(visit.button("Choose files"))).to_have_count(0)
