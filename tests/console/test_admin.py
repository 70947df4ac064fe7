"""The admin and account pages."""

import re

from playwright.sync_api import expect

from tests.support.console import CLOSED, PASSWORD


def sign_in(visit, username, password=PASSWORD):
    visit.page.get_by_label("Username").fill(username)
    visit.page.get_by_label("Password", exact=True).fill(password)
    visit.button("Sign in").click()
    expect(visit.button("Sign out")).to_be_visible()


def serve_as_admin(serve, tab):
    visit = serve(**CLOSED)
    token = visit.daemon.rest("auth/login", username="admin", password=PASSWORD)["token"]
    visit.add("a.md", "Old.", secret=token)
    visit.open("admin", tab=tab)
    sign_in(visit, "admin")
    return visit, token


def act(visit, row, action):
    visit.page.get_by_role("row", name=row).get_by_role("button", name=action).click()


def submit(visit, action):
    visit.agree(action)
    expect(visit.page.get_by_role("dialog")).to_have_count(0)


def test_a_colleague_is_added_and_given_access_and_manages_their_account(serve):
    visit, token = serve_as_admin(serve, "users")
    page, rest, name = visit.page, visit.daemon.rest, "ann@example.org"
    visit.expect_failures(400, 401)
    visit.button("Add user").click()
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill("short")
    visit.agree("Add")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("8")
    page.get_by_label("Password").fill("first password")
    submit(visit, "Add")
    for collection in ("notes", "plans"):
        act(visit, name, "Grant access")
        page.get_by_role("dialog").get_by_label("Collection").fill(collection)
        page.get_by_role("dialog").locator("select").select_option("Read and write")
        submit(visit, "Grant")
    act(visit, name, "Remove access to plans")
    submit(visit, "Remove")
    act(visit, name, "Set password")
    page.get_by_label("New password").fill(PASSWORD)
    submit(visit, "Save")
    visit.audit()

    visit.link("Groups").click()
    visit.button("Add group").click()
    page.get_by_label("Name").fill("staff")
    page.get_by_label(name).check()
    submit(visit, "Add")
    act(visit, "staff", "Grant access")
    page.get_by_role("dialog").get_by_label("Collection").fill("handbook")
    submit(visit, "Grant")

    visit.button("Sign out").click()
    sign_in(visit, name)
    visit.link("Account").click()
    expect(page.locator(".facts dd")).to_have_text([name, "handbook, notes", "notes"])
    page.get_by_label("Name").fill("laptop")
    visit.button("Create key").click()
    assert rest("auth/me", page.locator(".snippet pre").text_content())["username"] == name
    page.get_by_label("New password").fill("another password")
    for current, outcome in (("wrong", "invalid credentials"), (PASSWORD, "password is changed")):
        page.get_by_label("Current password").fill(current)
        visit.button("Change password").click()
        visit.sees(outcome)
    expect(page.get_by_label("New password")).to_be_empty()

    visit.button("Sign out").click()
    sign_in(visit, "admin")
    visit.open("admin", tab="keys")
    act(visit, name, "Revoke")
    submit(visit, "Revoke")
    visit.sees("There are no API keys")
    visit.link("Users").click()
    act(visit, name, "Delete")
    submit(visit, "Delete")
    assert [user["username"] for user in rest("auth/users", token)["users"]] == ["admin"]


def test_keys_backups_and_the_audit_log(serve):
    visit, token = serve_as_admin(serve, "keys")
    page, rest = visit.page, visit.daemon.rest
    visit.expect_failures(400)
    page.get_by_label("notes").check()
    page.get_by_label("Another collection").fill("plans")
    page.get_by_label("Expires").select_option("In 7 days")
    for name, outcome in (("old", "key old now"), ("old", "already named"), ("new", "key new now")):
        page.get_by_label("Name").fill(name)
        visit.button("Create key").click()
        visit.sees(outcome)
        expect(page.get_by_role("row", name=name)).to_be_visible()
    expect(page.get_by_role("row", name="new")).to_contain_text(re.compile("in [67] days"))
    act(visit, "old", "Revoke")
    submit(visit, "Revoke")
    secret = page.locator(".snippet pre").last.text_content()
    assert rest("auth/me", secret)["mayRead"] == ["notes", "plans"]

    visit.link("Backups").click()
    visit.button("Back up now").click()
    with page.expect_download() as download:
        visit.button("Download").click()
    saved = download.value.path()
    visit.button("Delete").click()
    submit(visit, "Delete")
    visit.sees("There are no backups")
    visit.add("a.md", "New.", secret=token)
    visit.button("Upload backup").click()
    for content in (b"Not a backup.", saved.read_bytes()):
        file = {"name": "off site.db", "mimeType": "text/plain", "buffer": content}
        page.get_by_label("File").set_input_files(file)
        visit.agree("Upload")
        visit.sees("Uploaded off site.db" if len(content) > 99 else "not an mddbd backup")
    act(visit, "off site.db", "Restore")
    submit(visit, "Restore")
    assert rest("get", token, collection="notes", key="a.md")["contentMd"] == "Old."
    visit.button("Change schedule").click()
    page.get_by_label("Interval").select_option("Every 6 hours")
    submit(visit, "Save")
    expect(page.get_by_role("row", name="scheduled-")).to_be_visible()
    visit.sees(re.compile("in [56] hours"))
    visit.audit()

    documents = [{"key": f"{number}.md", "contentMd": "Text."} for number in range(60)]
    rest("add-batch", token, collection="many", documents=documents)
    visit.link("Audit log").click()
    page.get_by_label("Collection").fill("many")
    visit.button("Filter").click()
    expect(page.get_by_role("row", name="many/")).to_have_count(50)
    page.reload()
    visit.button("Show more").click()
    expect(page.locator("tbody tr")).to_have_count(60)


def test_an_open_tab_asks_to_sign_in_once_authentication_is_turned_on(serve, workspace):
    visit = serve()
    visit.expect_failures(401, 503, "ERR_")  # A daemon answers 503 while it is stopping.
    visit.open("status")
    visit.daemon.stop()
    visit.sees("Not responding")
    # Another process may have taken the old port, so requests are sent on to the new one.
    old, new = visit.daemon.rest_url, workspace.serve(**CLOSED).rest_url

    def forward(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace(old, new)))

    visit.page.route("**/v1/**", forward)
    visit.sees("now requires you to sign in")
    visit.page.unroute_all(behavior="wait")
