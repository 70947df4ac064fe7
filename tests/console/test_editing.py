import json
import random
import subprocess

from playwright.sync_api import expect

from tests.support.accounts import PASSWORD
from tests.support.ports import free_port
from tests.support.waiting import eventually_sync
from tests.support.wire import PROJECT_ROOT

A = {"collection": "notes", "key": "a.md"}
BASE = "# One\n\nFirst.\n\n# Two\n\nSecond.\n\n# Three\n\nThird.\n\n# Four\n\nFourth."


def editing(visit, text="# A\n\nOne.\n", **fields):
    visit.add("a.md", text, **fields)
    visit.open("edit", **A)
    return visit.page.get_by_label("Markdown")


def saved(visit):
    expect(visit.link("Edit")).to_be_visible()


def test_an_edit_has_a_preview_completes_links_and_keeps_untouched_bytes(serve):
    visit = serve()
    visit.expect_failures(409)
    page = visit.page
    visit.add("in/Honey bees.md", "# Bees\n\n## Swarm season\n")
    text = "\ufeff# A\r\n\nOne\0\u2028.\rTwo.\n\r\nThree.\r\n\nEnd"
    editor = editing(visit, text, meta={"kind": "x"}, ttl=3600)
    before = visit.daemon.rest("get", **A)
    visit.button("Save").click()
    saved(visit)
    assert visit.daemon.rest("get", **A) == before

    visit.open("edit", **A, line=4)
    expect(editor).to_be_focused()
    page.keyboard.insert_text("**B** [[hon")
    expect(page.get_by_role("option")).to_contain_text(["in/Honey bees.md"])
    visit.audit()
    for key in ("Enter", "ArrowLeft", "ArrowLeft"):
        editor.press(key)
    page.keyboard.insert_text("#sea")
    page.get_by_role("option", name="Swarm season").click()
    editor.press("Control+End")
    completed = []
    page.on("request", lambda sent: "complete-link" in sent.url and completed.append(sent.url))
    for code in ("\n```sh\nif [[ hon", "\n```\n`[[hon", "`"):
        with page.expect_request("**/v1/render"):  # The preview waits longer than a completion.
            page.keyboard.insert_text(code)
    assert completed == []
    page.keyboard.insert_text("\n[b](bees")
    page.get_by_role("option", name="Honey bees").click()
    expect(page.get_by_role("region", name="Preview").locator("strong")).to_have_text("B")
    editor.press("Control+s")
    saved(visit)
    stored = visit.daemon.rest("get", **A)
    linked = text.replace("Two", "**B** [[Honey bees#Swarm season]]Two")
    assert (
        stored["contentMd"] == linked + "\n```sh\nif [[ hon\n```\n`[[hon`\n[b](in/Honey%20bees.md)"
    )
    assert (stored["meta"], stored["expiresAt"]) == ({"kind": ["x"]}, before["expiresAt"])

    visit.open("edit", collection="notes", prefix="folder/")
    key = page.get_by_label("Key")
    for refused in ("folder/", "  ", "folder/ .md"):
        key.fill(refused)
        expect(page.locator("input:invalid")).to_have_count(1)
    key.fill("new.md")
    key.press("Enter")
    expect(editor).to_be_focused()
    key.fill("a.md")
    editor.fill("New.")
    visit.button("Save").click()
    visit.sees("A document has this key already")
    assert visit.daemon.rest("get", **A) == stored


def test_a_save_merges_and_asks_only_about_overlaps(serve):
    visit = serve(MDDB_MAX_BODY_BYTES="10000")
    visit.expect_failures(409, 404, 413)
    long = BASE + " Word." * 1000  # It does not fit in a request together with its base.
    page, editor = visit.page, editing(visit, long)
    editor.fill(long.replace("First", "Mine"))
    visit.add("a.md", long.replace("Third", "Theirs"))
    visit.button("Save").click()
    saved(visit)
    assert visit.text_of("a.md") == long.replace("First", "Mine").replace("Third", "Theirs")

    editing(visit, BASE).fill(BASE.replace(".", " mine."))
    theirs = BASE
    for word in ("First", "Second", "Third", "Fourth", "# Two"):
        visit.add("a.md", theirs := theirs.replace(word, f"{word} theirs"))
    page.reload()  # The draft remembers what it began from.
    visit.button("Save").click()
    hunks = page.get_by_role("region", name="Conflicts").locator(".hunk")
    expect(hunks).to_have_count(4)
    for index, name in enumerate(("Theirs", "Both", "Edit")):
        hunks.nth(index).get_by_role("radio", name=name).check()
    page.get_by_label("Merged text 3").fill("Third of both.")
    page.get_by_text("All their changes").click()
    expect(page.locator(".conflicts details")).to_contain_text("First theirs")
    visit.audit()
    visit.button("Save").click()
    visit.sees("1 choice still to make")
    assert visit.text_of("a.md") == theirs
    by_hand = editor.input_value().replace("Fourth mine", "Fourth by hand")
    editor.fill(by_hand.replace("First mine", "First retyped"))
    visit.add("a.md", theirs.replace("# One", "# Later"))
    visit.button("Save").click()
    # Typing in a place does not overturn the choice of their version unasked.
    expect(hunks.first.locator("mark")).to_have_text(["retyped", "theirs"])
    hunks.first.get_by_role("radio", name="Theirs").check()
    visit.button("Save").click()
    saved(visit)
    assert visit.text_of("a.md") == (
        "# Later\n\nFirst theirs.\n\n# Two theirs\n\nSecond mine.\nSecond theirs.\n\n"
        "# Three\n\nThird of both.\n\n# Four\n\nFourth by hand."
    )


def test_an_edit_follows_moves_and_outlives_a_deletion_and_dialogs_can_be_retried(serve, workspace):
    workspace.write({"notes/in/a.md": BASE, "notes/taken.md": "Taken."})
    visit = serve("--watch", "notes=notes", "--write-back")
    visit.expect_failures(409, 404)
    page, rest, folder = visit.page, visit.daemon.rest, workspace.folder / "notes"
    editor, dialog = page.get_by_label("Markdown"), page.get_by_role("dialog")
    eventually_sync(lambda: len(rest("search", collection="notes")) == 2)
    visit.open("edit", collection="notes", key="in/a.md")
    editor.fill("Mine.\n\n" + BASE)
    rest("move", collection="notes", key="in/", newKey="out/")
    visit.button("Save").click()
    expect(page.get_by_role("navigation", name="Folders")).to_contain_text("out")

    visit.link("Edit").click()
    editor.fill("Again.\n\n" + BASE)
    rest("move", collection="notes", key="out/a.md", newKey="a.md")
    visit.open("document", **A)
    visit.sees("You have unsaved changes")
    visit.button("Move").click()
    page.get_by_label("New key").fill("taken.md")
    visit.agree("Move")
    expect(dialog).to_contain_text("a move never replaces")
    visit.audit()
    page.get_by_label("New key").fill("b.md")
    rest("edit", **A, edits=[{"action": "replace", "find": "Third", "text": "Theirs"}])
    visit.agree("Move")
    expect(dialog).to_contain_text("Someone has changed this document")
    visit.agree("Move")
    expect(page.get_by_role("navigation", name="Folders")).to_contain_text("b.md")

    visit.button("Delete").click()
    expect(dialog).to_contain_text("also removes its file")
    visit.agree("Cancel")
    visit.link("Edit").click()
    expect(editor).to_have_value("Again.\n\n" + BASE)
    rest("delete", collection="notes", key="b.md")
    visit.button("Save").click()
    visit.button("Restore it with my changes").click()
    saved(visit)
    assert sorted(path.name for path in folder.rglob("*.md")) == ["b.md", "taken.md"]
    assert (folder / "b.md").read_text() == "Again.\n\n" + BASE.replace("Third", "Theirs")
    assert not [name for name in page.evaluate("Object.keys(localStorage)") if "draft" in name]

    visit.open("collection", collection="notes")
    page.locator("[type=file]").set_input_files(folder / "b.md")
    expect(dialog).to_contain_text("also overwrites its file")


def test_a_proposer_is_told_that_a_save_is_a_proposal(serve):
    visit = serve(
        MDDB_AUTH_ENABLED="true", MDDB_AUTH_JWT_SECRET="s" * 32, MDDB_AUTH_ADMIN_PASSWORD=PASSWORD
    )
    rest = visit.daemon.rest
    token = rest("auth/login", username="admin", password=PASSWORD)["token"]
    key = rest("mcp/keys", token, name="bot", propose=True)["key"]
    visit.add("a.md", "Live.", secret=token)
    visit.page.add_init_script(f"localStorage.setItem('mddbd.credential', '{key}')")
    visit.open("document", **A)
    for text in ("Proposed.", "Reworded."):
        visit.link("Edit").click()
        visit.sees("Save makes a proposal")
        visit.page.get_by_label("Markdown").fill(text)
        visit.button("Save").click()
        visit.sees(f"+{text}")
        assert [rest("get", secret, **A)["contentMd"] for secret in (token, key)] == ["Live.", text]

    visit.open("edit", collection="notes")
    visit.page.get_by_label("Key").fill("b.md")
    visit.button("Save").click()
    changes = visit.page.locator(".proposal .change")
    changes.filter(has_text="b.md").get_by_role("link", name="Edit").click()
    visit.page.get_by_label("Markdown").fill("Second try.")
    visit.button("Save").click()
    visit.sees("+Second try.")
    changes.filter(has_text="a.md").get_by_role("button", name="Withdraw").click()
    visit.agree("Withdraw")
    expect(changes).to_have_count(1)
    visit.page.get_by_label("Note for the reviewer").fill("Why.")
    visit.button("Save note").click()
    expect(visit.page.locator(".note")).to_have_text("Why.")
    assert rest("get", key, **A)["contentMd"] == "Live."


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

    def type_on(route):
        expect(page.get_by_role("progressbar", name="Saving")).to_be_visible()
        editor.fill("Longer.")
        route.continue_()

    page.route("**/v1/update", type_on, times=1)
    with page.expect_response("**/v1/get"):
        visit.button("Save").click()
    visit.sees("the text that you had not saved")
    expect(page.locator("main[aria-busy]")).to_have_count(0)
    visit.button("Save").click()
    saved(visit)
    assert visit.text_of("a.md") == "Longer."


def test_an_unreachable_server_gives_a_message_and_the_text_is_kept(serve, workspace):
    port = str(free_port())
    visit = serve(MDDB_HTTP_PORT=port)
    visit.expect_failures("ERR_")
    editor = editing(visit)
    visit.daemon.stop()
    editor.fill("Unsaved.")
    visit.button("Save").click()
    expect(visit.page.get_by_role("alert")).to_contain_text("The server cannot be reached")
    expect(editor).to_have_value("Unsaved.")
    visit.link("Status").click()
    expect(visit.button("Try again")).to_be_visible()

    workspace.serve(MDDB_HTTP_PORT=port)
    visit.sees_heading("Status")
    visit.page.reload()
    visit.open("document", **A)
    visit.sees("You have unsaved changes")
    visit.link("Edit").click()
    visit.button("Save").click()
    saved(visit)
    assert visit.text_of("a.md") == "Unsaved."
    expect(visit.page.get_by_text("You have unsaved changes")).to_have_count(0)


def test_untouched_lines_keep_their_ends_through_random_edits(node):
    module = (PROJECT_ROOT / "mddbd/console/static/lib/line-ends.js").read_text()
    script = f"""{module}
        const cases = JSON.parse(process.getBuiltinModule("fs").readFileSync(0, "utf8"));
        const restored = cases.map(([old, text]) => fromEditable(toEditable(text), old));
        console.log(JSON.stringify(restored));"""
    rng, cases = random.Random(1), []
    for _ in range(300):
        ends = rng.choices(["\n", "\r\n", "\r"], k=12)
        blanks = rng.choices(["", "\r\n", "\r\n\n"], k=12)
        old = [f"{n}{end}{blank}" for n, (end, blank) in enumerate(zip(ends, blanks, strict=True))]
        kept = [part for part in old if rng.random() < 0.9]
        edited = kept if rng.random() < 0.5 else [rng.choice(["", "", "x"]) + part for part in old]
        last = rng.choice(["", "end"])
        cases.append(["".join(["\ufeff", *parts, last]) for parts in (old, edited)])
    command = [node, "--input-type=module", "--eval", script]
    output = subprocess.check_output(command, input=json.dumps(cases).encode())
    assert json.loads(output) == [edited for _, edited in cases]
