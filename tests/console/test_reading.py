import re
from urllib.parse import quote

from playwright.sync_api import expect

from tests.support.samples import PROVIDER_VARIABLES

FILLER = "Words to fill the page.\n\n" * 60
BEES = f"""---
tags: [insects]
---
# Bees

They like [[Thyme#Sowing|thyme]], and [nothing](nowhere.md). See [below](#swarming).

| Caste | Days |
|---|--:|
| Queen | 16 |

```sh
count --hives
```

- [x] Order a hive

<h2>In HTML</h2>

{FILLER}## Swarming

A swarm leaves with the **old** queen.

{FILLER}"""
HENS = {"tags": "birds"} | {f"a{n}": "more names than can be weighed" for n in range(40)}


def fill(visit):
    visit.add("animals/bees.md", BEES)
    visit.add("animals/farm/hens.md", f"# Hens\n\nThey never swarm.\n\n{FILLER}", meta=HENS)
    visit.add("Thyme.md", f"# Thyme\n\n{FILLER}## Sowing\n\nIn April.\n\n{FILLER}")


def heading(visit, name):
    return visit.page.get_by_role("heading", name=name, exact=True)


def test_an_empty_database_shows_how_to_begin(serve):
    visit = serve()
    visit.open()
    visit.sees("mddbd import ~/notes")
    visit.audit()
    visit.button("New collection").click()
    visit.page.keyboard.press("Enter")
    visit.link("New document").click()
    visit.page.get_by_label("Key").fill("first.md")
    visit.page.get_by_label("Markdown").fill("# My first")
    visit.button("Save").click()
    expect(visit.link("History")).to_be_visible()
    assert visit.text_of("first.md") == "# My first"


def test_searching_as_you_type_with_the_keyboard_alone(serve):
    visit = serve()
    page, titles = visit.page, visit.page.locator(".hit-title")
    fill(visit)
    visit.open("status")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("swar")
    expect(page).to_have_url(re.compile("q=swar$"))  # A shorter text finds the same documents.
    expect(page.locator("[aria-busy]")).to_have_count(0)
    expect(titles).to_have_text(["Bees", "Hens"])
    expect(page.locator("mark").first).to_have_text(re.compile("[Ss]warm"))
    visit.sees("leaves with the old queen")
    visit.audit()

    for key, title in (("ArrowDown", "Bees"), ("ArrowDown", "Hens"), ("ArrowUp", "Bees")):
        page.keyboard.press(key)
        expect(visit.link(title)).to_be_focused()
    page.keyboard.press("Escape")
    page.get_by_role("checkbox", name="birds").press("Space")
    expect(titles).to_have_text(["Hens"])
    expect(page.get_by_role("checkbox", name="birds")).to_be_focused()
    page.reload()
    expect(titles).to_have_text(["Hens"])
    page.get_by_role("checkbox", name="birds").uncheck()

    page.get_by_role("searchbox").fill("leaves")
    page.get_by_role("searchbox").press("Enter")
    expect(heading(visit, "Swarming")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("leaves")
    page.get_by_role("searchbox").fill("thyyme")
    visit.button("Search for “thyme”").click()
    expect(titles.first).to_have_text("Thyme")

    visit.expect_failures("ERR_")
    page.route("**/v1/fts", lambda route: route.abort())
    page.get_by_role("searchbox").fill("hens")
    visit.sees("cannot be reached")
    expect(titles).to_have_count(0)


def test_hits_and_keys_are_paginated(serve):
    visit = serve()
    documents = [
        {"key": f"{n:03}.md", "contentMd": "word", "meta": {"shelf": "ab"[n % 2]}}
        for n in range(210)
    ]
    visit.daemon.rest("add-batch", collection="notes", documents=documents)
    visit.add("a.md", "", collection="few")
    visit.open(q="word")
    expect(visit.page.get_by_role("group", name="shelf")).to_be_visible()
    for view, rows, counts in (("", ".hit", (20, 40)), ("collection", ".tree a", (200, 210))):
        visit.open(view, collection="notes", q="word")
        expect(visit.page.locator(rows)).to_have_count(counts[0])
        visit.button("Show more").click()
        expect(visit.page.locator(rows)).to_have_count(counts[1])
        assert len(set(visit.page.locator(rows).all_inner_texts())) == counts[1]


def test_odd_keys_and_small_pages(serve):
    visit = serve(MDDB_MAX_PAGE_SIZE="200")
    page, keys = visit.page, ["100%.md", "a#b.md", "q?.md", "x//y.md", "y/z.md", "z/z.md"]
    for key in keys:
        visit.add(key, "word")
    filling = [{"key": f"y{n}/a.md"} for n in range(198)]  # With x/ and y/, a page of folders.
    visit.daemon.rest("add-batch", collection="notes", documents=filling)
    links = [f"[link]({quote(key)}{end})" for key in keys for end in ("", "?x=1#top") * 20]
    visit.add("two\nlines", " ".join(links))
    for view in ("", "changes", "admin", "history", "document"):
        visit.open(view, collection="notes", key="two\nlines", q="word")
        expect(page.get_by_role("alert")).to_have_count(0)
    expect(visit.link("link")).to_have_count(len(links))
    visit.link("Edit").click()
    page.get_by_label("Markdown").fill("Edited.")
    visit.button("Save").click()
    expect(visit.link("Edit")).to_be_visible()
    assert visit.text_of("two\nlines") == "Edited."
    visit.link("notes").click()
    visit.button("Show more").press("Enter")
    expect(page.locator("summary", has_text="z/")).to_be_focused()
    visit.link("Deleted").click()
    visit.sees("Nothing here is deleted")


def test_hybrid_search_finds_other_words(serve):
    visit = serve(**PROVIDER_VARIABLES)
    visit.add("a.md", "# Garage\n\n## Fuel\n\nFill the car.")
    visit.daemon.rest("vector-reindex", collection="notes")
    visit.open(q="automobile")
    visit.sees("Nothing matches")
    visit.page.get_by_label("Hybrid").check()
    visit.page.get_by_text("Fill the car.").click()
    expect(heading(visit, "Fuel")).to_be_focused()
    visit.open("status")
    visit.sees("Up to date")


def test_navigating_from_the_tree_through_a_document_and_its_links(serve):
    visit = serve()
    page = visit.page
    fill(visit)
    visit.open("collections")
    visit.audit()
    page.get_by_role("link", name="notes").click()
    page.get_by_text("animals/").click()
    visit.sees("farm/")
    visit.audit()
    page.get_by_role("link", name="bees.md").click()

    expect(page.get_by_role("cell", name="16")).to_have_css("text-align", "right")
    expect(page.locator("article pre")).to_have_text("count --hives")
    expect(page.locator(".md-done")).to_have_text("☑")
    expect(page.locator("article").get_by_role("link")).to_have_text(["thyme", "below"])
    outline = page.get_by_role("navigation", name="Outline").get_by_role("link")
    expect(outline).to_have_text(["Bees", "In HTML", "Swarming"])
    visit.audit()
    visit.link("below").click()
    expect(heading(visit, "Swarming")).to_be_in_viewport()
    page.reload()
    expect(heading(visit, "Swarming")).to_be_in_viewport()
    outline.first.click()
    visit.link("thyme").click()
    expect(heading(visit, "Sowing")).to_be_in_viewport()
    page.get_by_role("navigation", name="Backlinks").get_by_role("link").click()
    visit.sees_heading("Bees")


def test_missing_things_show_a_not_found_message(serve):
    visit = serve()
    visit.expect_failures(404, 413)
    fill(visit)
    visit.open("document", collection="notes", key="Thime.md")
    visit.sees("try 'Thyme.md'")
    visit.audit()
    visit.open("nowhere")
    visit.sees("no such page")
    visit.add("long.md", "# Long\n" + ("x" * 999 + "\n") * 2100)
    visit.open("document", collection="notes", key="long.md")
    visit.sees("This is the source")
    visit.open("edit", collection="notes", key="absent.md")
    visit.sees("There is no document absent.md")


def test_the_colours_are_remembered(serve):
    visit = serve()
    visit.open()
    visit.button("Dark").click()
    visit.page.reload()
    expect(visit.page.locator("body")).to_have_css("background-color", "rgb(17, 21, 23)")


def test_a_section_is_not_confused_with_a_quoted_heading_of_its_name(serve):
    visit = serve()
    text = f"# Top\n\nA <h3>heading</h3> in prose.\n\n> ## Plan\n\n{FILLER}## Plan\n\n{FILLER}"
    visit.add("a.md", text)
    visit.open("document", collection="notes", key="a.md", section="Plan")
    expect(heading(visit, "Plan").last).to_be_in_viewport()
