from playwright.sync_api import expect

from tests.support.accounts import PASSWORD


def test_a_proposal_is_counted_shown_as_text_and_accepted_in_part(serve):
    visit = serve(
        MDDB_AUTH_ENABLED="true", MDDB_AUTH_JWT_SECRET="s" * 32, MDDB_AUTH_ADMIN_PASSWORD=PASSWORD
    )
    rest = visit.daemon.rest
    token = rest("auth/login", username="admin", password=PASSWORD)["token"]
    key = rest("mcp/keys", token, name="bot", propose=True)["key"]
    visit.add("a.md", "# A\n\nOne.\n", secret=token)
    visit.add("a.md", "# A\n\n<img src=x onerror=alert(1)>\n", secret=key)
    visit.add("b.md", "B\n", secret=key)
    rest("proposals/update", key, note="<b>Two</b> pages")
    visit.expect_failures(409)
    visit.page.add_init_script(f"localStorage.setItem('mddbd.credential', '{token}')")
    visit.open("review")
    expect(visit.link("Review 1")).to_be_visible()
    visit.sees("<b>Two</b> pages")
    visit.sees("+<img src=x onerror=alert(1)>")
    visit.audit()

    visit.add("b.md", "Unseen\u202e\n", secret=key)
    visit.button("Accept").click()
    visit.sees("has changed since it was read")
    visit.button("Reload").click()
    visit.sees("+Unseen\\u{202e}")
    visit.page.get_by_label("Include a.md").uncheck()
    visit.button("Accept").click()
    expect(visit.page.get_by_text("+Unseen")).to_have_count(0)
    visit.button("Reject").click()
    expect(visit.link("Review")).to_be_visible()
    texts = [document["contentMd"] for document in rest("search", token, collection="notes")]
    assert sorted(texts) == ["# A\n\nOne.\n", "Unseen\u202e\n"]
