import json
import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.console import CLOSED, PASSWORD
from tests.support.git import Upstream

WRITING = re.compile(r"^(Edit|Move|Delete|Restore|New \w+|Choose files|Create key|Back up now)$")
A = {"collection": "notes", "key": "a.md"}


def assert_no_write_controls(visit, *views):
    for view in ("collection", "document", "history", *views):
        visit.open(view, **A)
        expect(visit.page.get_by_role("alert")).to_have_count(0)
        expect(visit.page.locator("a, button").filter(has_text=WRITING)).to_have_count(0)
    visit.open("edit", **A)
    visit.sees("cannot be changed here")


def test_a_tool_is_called_in_both_eras_and_its_curl_command_gives_the_same_result(
    serve, shell_tools
):
    visit = serve(MDDB_MCP_MIRROR_COLLECTION="true")
    page = visit.page
    visit.add("a.md", "It's a swarm.", collection="żółw")
    visit.open("mcp")
    visit.sees("None: each request chooses")
    visit.sees(f"claude mcp add --scope user --transport http mddbd {visit.daemon.mcp_url}")
    page.get_by_label("Codex").check()
    visit.sees("[mcp_servers.mddbd]")
    visit.link("full_text_search").click()
    form = page.get_by_role("form", name="full_text_search")
    form.get_by_label("query (required)").fill("it's $(swarm)")
    form.get_by_label(re.compile("^collection")).fill("żółw")
    for revision in ("2026-07-28", "2025-11-25"):
        form.get_by_label(revision).check()
        with page.expect_request(f"{visit.daemon.mcp_url}?*") as call:
            visit.button("Call").click()
        assert call.value.headers["mcp-protocol-version"] == revision
        assert "result" in call.value.response().json()
        expect(form.locator(".result")).to_contain_text("It's a swarm.")
        printed = subprocess.check_output(
            ["bash", "-c", form.locator(".snippet pre").text_content()]
        )
        shown = json.loads(form.locator(".result").text_content())
        assert json.loads(printed)["result"]["structuredContent"] == shown
    form.get_by_text("More arguments").click()
    form.get_by_label(re.compile("^filter")).fill("{")
    visit.button("Call").click()
    expect(form.get_by_role("alert")).to_have_text("filter is not valid JSON.")

    page.reload()
    expect(form).to_be_visible()
    clients = page.get_by_role("group", name="Recent clients")
    expect(clients.get_by_role("row", name="curl")).to_contain_text("2025-11-25")
    expect(clients).not_to_contain_text("mddbd console")
    visit.audit()


@pytest.mark.parametrize("pin", ["2025-11-25", "2026-07-28"])
def test_a_pinned_protocol_version_leaves_one_era(serve, pin):
    visit = serve(MDDB_MCP_PROTOCOL_VERSION=pin)
    visit.open("mcp")
    visit.sees(f"{pin}, by MDDB_MCP_PROTOCOL_VERSION")
    expect(
        visit.page.get_by_role("radiogroup", name="Revision").get_by_role("radio")
    ).to_have_count(1)
    visit.button("Call").click()
    visit.sees("total_documents")


def test_a_tools_question_is_answered_in_both_eras_and_a_refused_client_is_listed(serve):
    visit = serve(MDDB_MCP_CONFIRM_DESTRUCTIVE="true", MDDB_MCP_TOOLSETS="core,admin")
    visit.open("mcp", tool="delete_collection")
    form = visit.page.get_by_role("form", name="delete_collection")
    for revision in ("2026-07-28", "2025-11-25"):
        visit.add("a.md", "Text.")
        form.get_by_label("collection (required)").fill("notes")
        form.get_by_label(revision).check()
        for answer, outcome in (("Cancel", "did not confirm"), ("Confirm", "The model reads")):
            visit.button("Call").click()
            visit.agree("Call it")
            visit.page.get_by_role("dialog", name="asks").get_by_role("button", name=answer).click()
            expect(form).to_contain_text(outcome)
        assert visit.daemon.rest("stats")["totalDocuments"] == 0
    message = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    headers = {"MCP-Protocol-Version": "2020-01-01", "Accept": "application/json"}
    visit.page.request.post(visit.daemon.mcp_url, data=message, headers=headers)
    expect(visit.page.get_by_role("row", name="2020-01-01")).to_contain_text("Refused")


def test_the_status_page_tracks_sizes_and_traffic(serve):
    visit = serve()
    visit.open("status")
    for n in range(7):
        visit.add(f"{n}.md", "text")
    tiles = visit.page.locator(".tile")
    expect(tiles.filter(has_text="Documents").locator("strong")).to_have_text("7")
    for chart in ("REST requests", "Median latency"):
        expect(tiles.filter(has_text=chart)).to_contain_text(re.compile(r"Peak (0\.)?[1-9]"))
    expect(tiles.filter(has_text="MCP calls")).to_contain_text("Peak 0 /s")
    expect(tiles.locator("polyline").first).to_have_attribute("points", re.compile("^0,.* 200,"))
    visit.audit()


def test_the_status_page_reports_a_hang_and_a_problem_and_recovers_by_itself(serve, tmp_path):
    (blocker := tmp_path / "blocked").write_text("A file in the backup folder's place.")
    visit = serve(MDDB_BACKUP_DIR=str(blocker))
    page, summary = visit.page, visit.page.locator(".health")
    visit.expect_failures("ERR_")
    visit.add("a.md", "One.")
    page.route("**/v1/**", lambda route: route.abort())
    visit.open("status")
    visit.sees("cannot be reached")
    page.unroute("**/v1/**")
    expect(summary).to_contain_text("Healthy")

    visit.link("notes").focus()
    visit.add("b.md", "Two.")
    expect(page.get_by_role("row", name="notes").get_by_role("cell").nth(1)).to_have_text("2")
    expect(visit.link("notes")).to_be_focused()

    visit.daemon.process.send_signal(signal.SIGSTOP)
    try:
        expect(summary).to_contain_text("Not responding")
        expect(page.locator("main")).not_to_contain_text("Ready")
    finally:
        visit.daemon.process.send_signal(signal.SIGCONT)
    page.request.put(f"{visit.daemon.rest_url}/backup-schedule", data={"intervalSeconds": 60})
    expect(summary).to_contain_text("Degraded")
    visit.sees(re.compile("The scheduled backup is failing: .*blocked"))
    visit.audit()


def test_the_status_page_links_to_a_git_conflict(serve, tmp_path):
    upstream = Upstream(tmp_path / "upstream")
    upstream.push({"a.md": "Theirs", "a.conflict-7.md": "Ours"})
    visit = serve("--git", f"docs={upstream.bare}")
    visit.open("status")
    visit.sees("docs has 1 conflict")
    visit.page.get_by_role("link", name="a.conflict-7.md").click()
    expect(visit.page.locator("main")).to_contain_text("Ours")


def test_a_draft_outlives_a_session_and_only_its_user_sees_it(serve):
    visit = serve(**CLOSED)
    page, rest = visit.page, visit.daemon.rest
    visit.expect_failures(401)
    token = rest("auth/login", username="admin", password=PASSWORD)["token"]
    rest("auth/register", token, username="ann", password=PASSWORD)
    rest("auth/permissions", token, username="ann", collection="notes", admin=True)
    visit.add("a.md", "Stored.", secret=token)
    editor = page.get_by_label("Markdown")

    def sign_in_anew(username):
        page.evaluate("localStorage.setItem('mddbd.credential', 'expired')")
        page.reload()
        page.get_by_label("Username").fill(username)
        page.get_by_label("Password", exact=True).fill(PASSWORD)
        visit.button("Sign in").click()

    visit.open("edit", **A)
    sign_in_anew("admin")
    editor.fill("Unsaved.")
    sign_in_anew("ann")
    expect(editor).to_have_value("Stored.")
    sign_in_anew("admin")
    expect(editor).to_have_value("Unsaved.")


def test_signing_in_with_a_password_or_a_key(serve):
    visit = serve(**CLOSED)
    page = visit.page
    visit.expect_failures(401)
    token = visit.daemon.rest("auth/login", username="admin", password=PASSWORD)["token"]
    visit.add("a.md", "Old.", secret=token)
    visit.open("admin")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password", exact=True).fill("wrong")
    visit.button("Sign in").click()
    visit.sees("invalid credentials")
    visit.audit()
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    visit.button("Sign in").click()

    visit.sees_heading("Users")
    keys = [
        visit.daemon.rest("mcp/keys", token, name=name, readOnly=True, collections=["notes"])["key"]
        for name in ("spare", "reader")
    ]
    visit.daemon.rest("mcp/keys/disable", token, key=keys[0])
    visit.link("MCP").click()
    visit.sees("sends your credential there")
    assert visit.daemon.rest("mcp/clients", token)["clients"] == []
    visit.button("Connect").click()
    visit.button("Call").click()
    visit.sees("total_documents")
    assert token[:20] not in page.content()
    visit.sees("set the variable KEY")
    visit.button("Reset").click()
    page.reload()
    visit.sees("sends your credential there")

    other = visit.another_tab()
    other.open("document", **A)
    visit.button("Sign out").click()
    other.sees_heading("Sign in")
    other.page.close()
    visit.sees_heading("Sign in")
    page.get_by_label("A key").check()
    page.get_by_label("API key").fill(keys[0])
    visit.button("Sign in").click()
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("API key").fill(keys[1])
    visit.button("Sign in").click()
    visit.sees("key:reader")
    expect(visit.link("Admin")).to_have_count(0)
    assert_no_write_controls(visit, "collections", "status", "mcp", "account")

    visit.open("changes")
    visit.sees("Live")
    visit.expect_failures("ERR_")
    visit.daemon.rest("mcp/keys/disable", token, key=keys[1])
    visit.sees("You were signed out: invalid api key")


def test_a_session_that_ends_during_an_edit_loses_nothing(serve):
    visit = serve(**CLOSED)
    visit.expect_failures(401)
    token = visit.daemon.rest("auth/login", username="admin", password=PASSWORD)["token"]
    key = visit.daemon.rest("mcp/keys", token, name="writer")["key"]

    def sign_in(secret):
        visit.page.get_by_label("A key").check()
        visit.page.get_by_label("API key").fill(secret)
        visit.button("Sign in").click()

    visit.open("edit", collection="notes")
    sign_in(key)
    # A preview that is still to come would end the session before the text is typed.
    visit.page.locator(".preview:not(:empty)").wait_for(state="attached")
    with visit.page.expect_response("**/v1/render"):
        visit.page.get_by_label("Key").fill("a.md")
    visit.daemon.rest("mcp/keys/disable", token, key=key)
    visit.page.get_by_label("Markdown").fill("Typed.")
    sign_in(token)
    visit.button("Save").click()
    expect(visit.link("Edit")).to_be_visible()
    assert visit.daemon.rest("get", token, **A)["contentMd"] == "Typed."


def test_read_mode_hides_write_controls(serve, workspace):
    for text in ("One.", "Two."):
        workspace.write({"in/a.md": text})
        workspace.run("import", "in", "--collection", "notes")
    workspace.run("backup")
    visit = serve(MDDB_API_MODE="read")
    assert_no_write_controls(visit, "collections", "admin")
    visit.sees("Read-only")
    visit.open("admin", tab="backups")
    expect(visit.page.locator("main button")).to_have_text(["Download"])


def test_a_watched_folder_has_no_write_controls(serve, workspace):
    workspace.write({"in/a.md": "One."})
    workspace.run("search", "one", "--watch", "notes=in")
    assert_no_write_controls(serve("--watch", "notes=in"))


def test_tools_are_called_on_an_mcp_port_whose_origin_the_daemon_cannot_know(serve):
    """As in a container, the daemon listens on all interfaces and trusts no port by its number."""
    visit = serve(MDDB_HTTP_ADDR=":0", MDDB_MCP_ADDR=":0", MDDB_AUTH_ENABLED="false")
    visit.open("mcp")
    visit.button("Call").click()
    visit.sees("total_documents")
