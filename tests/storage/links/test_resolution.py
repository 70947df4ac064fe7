"""Links as each kind of site writes them: what they resolve to, and how a move rewrites them."""

import json
from urllib.parse import quote

from storage.documents import DocumentRef
from storage.links.queries import LinkKind, list_links
from storage.links.targets import LinkTarget
from storage.write import attachments
from tests.support.links import move_in_store, put_all

BROKEN, UNLISTED = "broken", "unlisted"


def front(**fields):
    return "---\n" + "".join(f"{name}: {value}\n" for name, value in fields.items()) + "---\n"


def pages(*keys):
    return dict.fromkeys(keys, "")


HUGO = pages(
    *("content/_index.md", "content/docs/_index.md", "content/docs/a.md", "content/docs/b.md"),
    *("content/docs/bundle/index.md", "content/docs/My Page.md", "content/notes/b.md"),
) | {
    "content/docs/slugged.md": front(slug="short", aliases="[/old/place/, older]"),
    "content/docs/fixed.md": front(url="/elsewhere/"),
    "content/posts/dated.md": front(date="2024-03-09", title="First light"),
    "content/merged.md": front(redirects="[{from: part, to: '#part'}, {from: far, to: docs}]"),
}
MKDOCS = pages("docs/index.md", "docs/guide/a.md", "docs/guide/b.md", "docs/api/README.md")
DOCUSAURUS = pages("website/docs/01-intro.md", "website/docs/02-use/03-cli.mdx") | {
    "website/docs/named.md": front(id="other"),
    "website/docs/02-use/a.md": front(sidebar_position=1),
}
JEKYLL = pages("index.md", "_api/a.md", "_api/sub/index.md", "_posts/2020-01-02-hello.md") | {
    "about.md": front(permalink="/team/", redirect_from="[/people/]"),
}
LANGUAGES = pages(
    *("en/_index.md", "en/docs/a.md", "en/docs/b.md", "en/docs/only.md"),
    *("ja/_index.md", "ja/docs/a.md", "ja/docs/b.md"),
)
SUFFIXES = pages("_index.md", "a.md", "a.ja.md", "b.md", "b.ja.md", "only.md")
REPOSITORY = pages("README.md", "lib/README.md", "guide/a.md", "guide/it/a.md", "guide/b.md")

RESOLUTIONS = [
    (HUGO, "content/docs/a.md", {
        "/docs/b/": "content/docs/b.md",
        "/docs/b": "content/docs/b.md",
        "/docs/b/index.html?x=1": "content/docs/b.md",
        "../b/": "content/docs/b.md",
        "../b": "content/docs/b.md",
        "..": "content/docs/_index.md",
        "/": "content/_index.md",
        "../bundle/": "content/docs/bundle/index.md",
        "/docs/my-page/": "content/docs/My Page.md",
        "/docs/short/": "content/docs/slugged.md",
        "/old/place/": "content/docs/slugged.md",
        "/docs/older": "content/docs/slugged.md",
        "/elsewhere/": "content/docs/fixed.md",
        "/2024/03/dated/": "content/posts/dated.md",
        "/2024/03/first-light/": "content/posts/dated.md",
        "/merged/part/": "content/merged.md",
        '{{< relref "b.md" >}}': "content/docs/b.md",
        '{{< ref "/notes/b" >}}': "content/notes/b.md",
        "{{% ref bundle %}}": "content/docs/bundle/index.md",
        '{{< ref path="slugged" >}}': "content/docs/slugged.md",
        '{{< ref "dated" >}}': "content/posts/dated.md",
        "/notes/": UNLISTED,
        "/tags/x/": UNLISTED,
        "/page/2/": UNLISTED,
        "https://example.com/docs/b/": UNLISTED,
        "/docs/elsewhere/": BROKEN,
        "/2023/03/dated/": BROKEN,
        "/docs/slugged/": BROKEN,
        "/docs/fixed": BROKEN,
        "/b/": BROKEN,
        "b/": BROKEN,
        "bundle/": BROKEN,
        "/content/docs/b/": BROKEN,
        "/ja/docs/b/": BROKEN,
        '{{< ref "gone" >}}': BROKEN,
    }),
    (MKDOCS, "docs/guide/a.md", {
        "b.md": "docs/guide/b.md",
        "../b/": "docs/guide/b.md",
        "/guide/b/": "docs/guide/b.md",
        "../../api/": "docs/api/README.md",
        "b.html": "docs/guide/b.md",
        "b/": BROKEN,
        "guide/b.md": BROKEN,
        "../b.md": BROKEN,
        "../gone/": BROKEN,
    }),
    (DOCUSAURUS, "website/docs/02-use/a.md", {
        "/docs/intro": "website/docs/01-intro.md",
        "/docs/use/cli/": "website/docs/02-use/03-cli.mdx",
        "./cli": "website/docs/02-use/03-cli.mdx",
        "../other": "website/docs/named.md",
        "@site/docs/01-intro.md": "website/docs/01-intro.md",
        "/docs/category/use": UNLISTED,
        "/docs/cli": BROKEN,
    }),
    (pages("01-intro.md", "a.md"), "a.md", {"/docs/intro": "01-intro.md", "/blog/intro": BROKEN}),
    (JEKYLL, "_api/a.md", {
        "{{site.url}}{{site.baseurl}}/api/sub/": "_api/sub/index.md",
        "{{ site.baseurl }}api/sub/index/": "_api/sub/index.md",
        "{{ '/team/' | relative_url }}": "about.md",
        '{{ "people/" | absolute_url }}': "about.md",
        "{{ site.baseurl }}{% link about.md %}": "about.md",
        "{% post_url 2020-01-02-hello %}": "_posts/2020-01-02-hello.md",
        "/2020/01/02/hello.html": "_posts/2020-01-02-hello.md",
        "/blog/2020/hello/": "_posts/2020-01-02-hello.md",
        "/hello/": "_posts/2020-01-02-hello.md",
        "/api/a.html": "_api/a.md",
        "{{ page.mirror }}/api/a/": UNLISTED,
        "/api/hello/": BROKEN,
        "/about/": BROKEN,
        "/sub/": BROKEN,
        "{% link gone.md %}": BROKEN,
        "{% post_url about %}": BROKEN,
    }),
    (LANGUAGES, "ja/docs/a.md", {
        "/docs/b/": "ja/docs/b.md",
        "../b/": "ja/docs/b.md",
        "/docs/only/": "en/docs/only.md",
        "../only/": "en/docs/only.md",
        "only.md": "en/docs/only.md",
        "/ja/docs/only/": "en/docs/only.md",
        "/en/docs/b/": "en/docs/b.md",
    }),
    (LANGUAGES, "en/docs/a.md", {"/docs/b/": "en/docs/b.md", "/ja/docs/b/": "ja/docs/b.md"}),
    (SUFFIXES, "a.ja.md", {
        "../b/": "b.ja.md",
        '{{< ref "b.md" >}}': "b.ja.md",
        "/only/": "only.md",
        "b.md": "b.md",
    }),
    (pages("a.md", "x//y.md", "100%.md", "a#b.md", "q?.md"), "a.md", {
        "x//y.md": "x//y.md",
        "100%25.md": "100%.md",
        "a%23b.md?x=1#top": "a#b.md",
        "q%3F.md?x=1#top": "q?.md",
    }),
    (REPOSITORY, "guide/it/a.md", {
        "../../lib/": "lib/README.md",
        "/lib": "lib/README.md",
        "../..": "README.md",
        "../b.md": "guide/b.md",
        "..": UNLISTED,
        "src/": UNLISTED,
        "demo.html": UNLISTED,
        "./b.md": BROKEN,
        "../a/b.md": BROKEN,
    }),
]  # fmt: skip

# The site, the page with the link, the key to move and its new key, and the link before and after.
MOVES = [
    (HUGO, "content/docs/a.md", "content/docs/b.md", "content/new/C d.md", {
        "[x](/docs/b/#top)": "[x](/new/c-d/#top)",
        "[x](/docs/b?q=1)": "[x](/new/c-d?q=1)",
        "[x](../b/)": "[x](../../new/c-d/)",
        "[x](b.md)": "[x](../new/C%20d.md)",
        "<a href='/docs/b/'>x</a>": "<a href='/new/c-d/'>x</a>",
        '{{< card link="../b" >}}': '{{< card link="../../new/c-d" >}}',
        '[x]({{< relref "b.md#top" >}})': '[x]({{< relref "../new/C d.md#top" >}})',
        '{{< ref "/docs/b" >}}': '{{< ref "/new/C d" >}}',
    }),
    (HUGO, "content/docs/a.md", "content/docs/slugged.md", "content/docs/renamed.md", {
        "[x](/docs/short/) [x](/old/place/)": "[x](/docs/short/) [x](/old/place/)",
        '{{< ref "slugged" >}}': '{{< ref "renamed" >}}',
    }),
    (HUGO, "content/docs/a.md", "content/docs/slugged.md", "content/notes/slugged.md", {
        "[x](/docs/older/) [x](/old/place/)": "[x](/notes/short/) [x](/old/place/)",
    }),
    (HUGO, "content/docs/a.md", "content/docs/_index.md", "content/guide.md", {
        "[x](..) [x](/docs/)": "[x](../../guide/) [x](/guide/)",
    }),
    (HUGO, "content/docs/a.md", "content/docs/a.md", "content/x/y/a.md", {
        "[x](../b/) [x](/docs/b/)": "[x](../../../docs/b/) [x](/docs/b/)",
        "[x](../gone/) ![](../i.png)": "[x](../../../docs/gone/) ![](../../../docs/i.png)",
    }),
    (HUGO, "content/docs/a.md", "content/docs/a.md", "content/docs/a/index.md", {
        "[x](../b/) [x](b.md)": "[x](../b/) [x](../b.md)",
    }),
    (HUGO, "content/docs/a.md", "content/docs/fixed.md", "content/x/dated.md", {
        '{{< ref "dated" >}}': '{{< ref "../posts/dated" >}}',
    }),
    (HUGO, "content/docs/a.md", "content/docs/b.md", "content/b.md", {"[x](/docs/b/)": "[x](/b/)"}),
    (pages("a.md", "docs/b.md"), "a.md", "docs/b.md", "b.md", {"[x](/docs/b/)": "[x](/b/)"}),
    (MKDOCS, "docs/guide/a.md", "docs/guide/a.md", "docs/a.md", {"[x](../../)": "[x](../)"}),
    (MKDOCS, "docs/guide/a.md", "docs/guide/a.md", "docs/x/y/a.md", {
        "[x](../../)": "[x](../../../)",
    }),
    (pages("a.md", "b.md"), "a.md", "b.md", "x/c.md", {"[[b]] [[/b]]": "[[c]] [[/x/c]]"}),
    (pages("a.md", "p/x___y.md"), "a.md", "p/x___y.md", "p/x___z.md", {"[[x/y]]": "[[x/z]]"}),
    (MKDOCS, "docs/guide/a.md", "docs/guide/b.md", "docs/new/C d.md", {
        "[x](../b/) [x](/guide/b/)": "[x](../../new/C%20d/) [x](/new/C%20d/)",
        "[x](b.html)": "[x](../new/C%20d.html)",
        "[x](/guide/b/index.html)": "[x](/new/C%20d/index.html)",
        '--8<-- "docs/guide/b.md"': '--8<-- "docs/new/C d.md"',
    }),
    (pages("index.md", "a.md"), "index.md", "a.md", "b/index.md", {"[x](/a#c)": "[x](/b#c)"}),
    (DOCUSAURUS, "website/docs/02-use/a.md", "website/docs/01-intro.md", "website/docs/9-x.md", {
        '<Link to="/docs/intro">x</Link>': '<Link to="/docs/x">x</Link>',
        "import X from '../01-intro.md';": "import X from '../9-x.md';",
    }),
    (JEKYLL, "index.md", "_api/a.md", "_ref/b.md", {
        "[x]({{site.url}}{{site.baseurl}}/api/a/)": "[x]({{site.url}}{{site.baseurl}}/ref/b/)",
        "[x]({{ 'api/a.html' | relative_url }})": "[x]({{ 'ref/b.html' | relative_url }})",
        "[x]({% link _api/a.md %}#top)": "[x]({% link _ref/b.md %}#top)",
    }),
    (JEKYLL, "index.md", "_posts/2020-01-02-hello.md", "_posts/2021-02-03-bye.md", {
        "[x]({% post_url 2020-01-02-hello %})": "[x]({% post_url 2021-02-03-bye %})",
        "[x](/blog/2020/01/hello/)": "[x](/blog/2021/02/bye/)",
    }),
    (JEKYLL, "index.md", "_api/a.md", "_api/b.md", {
        front(cards="\n  - link: /api/a/", note="'See [[a]] or [x](_api/a.md)'", path="/api/a/"):
        front(cards="\n  - link: /api/b/", note="'See [[b]] or [x](_api/b.md)'", path="/api/a/"),
    }),
    (LANGUAGES, "ja/docs/a.md", "ja/docs/b.md", "ja/c.md", {
        "[x](/docs/b/) [x](/ja/docs/b/) [x](../b/)": "[x](/c/) [x](/ja/c/) [x](../../c/)",
    }),
    (LANGUAGES, "ja/docs/a.md", "en/docs/b.md", "en/c.md", {"[x](/docs/b/)": "[x](/docs/b/)"}),
    (LANGUAGES, "ja/docs/a.md", "ja/docs/a.md", "ja/a.md", {
        "[x](../b/) [x](../only/)": "[x](../docs/b/) [x](../docs/only/)",
    }),
    (REPOSITORY, "README.md", "lib/README.md", "src/lib/README.md", {
        "[x](lib/) [x](./lib) [x](/lib/)": "[x](src/lib/) [x](./src/lib) [x](/src/lib/)",
    }),
    (REPOSITORY, "README.md", "lib/README.md", "lib/old.md", {"[x](lib/)": "[x](lib/old.md)"}),
]  # fmt: skip


async def listed(store, collection, key, kind=LinkKind.OUTGOING):
    document = await store.documents.get(DocumentRef(collection, key))
    page = await list_links(store.link_reader(collection), document, [kind], 1000, 0)
    return page.links[kind]


async def read_text(store, collection, key):
    return (await store.documents.get(DocumentRef(collection, key))).body.decode()


async def test_links_resolve_as_on_their_site_and_are_backlinks_there(store):
    for number, (site, source, expected) in enumerate(RESOLUTIONS):
        name, start = str(number), site[source].count("\n") + 1
        text = site[source] + "".join(f"[x]({destination})\n" for destination in expected)
        await put_all(store, name, site | {source: text})
        by_line = {
            link.line: target.key if target else BROKEN
            for link, target, _ in await listed(store, name, source)
        }
        found = {link: by_line.get(line, UNLISTED) for line, link in enumerate(expected, start)}
        assert found == expected
        for key in site.keys() - {source}:
            backlinks = await listed(store, name, key, LinkKind.BACKLINKS)
            assert {link.line for link, _, _ in backlinks} == {
                line for line, target in by_line.items() if target == key
            }


async def test_a_move_rewrites_each_link_in_its_own_style(store):
    found, expected = [], []
    for number, (site, source, key, new_key, links) in enumerate(MOVES):
        await put_all(store, str(number), site | {source: site[source] + "\n\n".join(links)})
        result, *_ = await move_in_store(store, str(number), key, new_key)
        text = await read_text(store, str(number), new_key if source == key else source)
        found += (*text.removeprefix(site[source]).split("\n\n"), result.warning)
        expected += (*links.values(), None)
    assert found == expected


async def test_a_move_names_the_links_that_it_cannot_rewrite(store):
    text = "[x]({% post_url 2020-01-02-hello %})\n[x]({{ mirror }}/2020-01-02-hello/)"
    await put_all(store, "site", JEKYLL | {"index.md": text})
    result, *_ = await move_in_store(store, "site", "_posts/2020-01-02-hello.md", "hello.md")
    assert result.warning.endswith(
        "'2020-01-02-hello' at line 1 of 'index.md', '/2020-01-02-hello/' at line 2 of 'index.md'"
    )
    assert await read_text(store, "site", "index.md") == text


async def test_a_move_names_the_url_of_a_page_that_leaves_its_site(store):
    await put_all(store, "site", MKDOCS | {"docs/a.md": "[x](/guide/b/)"})
    result, *_ = await move_in_store(store, "site", "docs/guide/b.md", "guide/b.md")
    assert result.warning.endswith("'/guide/b/' at line 1 of 'docs/a.md'")


async def test_a_whole_url_below_the_base_url_is_a_link(store):
    def text(page):
        urls = [f"http://www.Example.com/v2/{page}/?q=1#top", "https://example.com/v2"]
        urls += ["https://example.com/v2/shop/", "https://example.com/v2/logo.png"]
        urls += ["https://example.com/docs/b/", "https://example.org/v2/docs/b/"]
        return " ".join(f"[x]({url})" for url in urls)

    await put_all(store, "site", LANGUAGES | {"ja/docs/a.md": text("docs/b")})
    config = {"base_url": "https://example.com/v2/"}
    await store.collection_configs.configure("site", lambda old: config)
    outgoing = await listed(store, "site", "ja/docs/a.md")
    assert [target.key for _, target, _ in outgoing] == ["en/docs/b.md", "en/_index.md"]
    for link in outgoing:
        assert await listed(store, "site", link.target.key, LinkKind.BACKLINKS) == [link]

    await move_in_store(store, "site", "en/docs/b.md", "en/c.md")
    assert await read_text(store, "site", "ja/docs/a.md") == text("c")


async def test_the_backlinks_of_an_index_page_skip_the_links_to_other_folders_own(store):
    texts = {f"{name}/a.md": "[up](index.md) [[index]]" for name in ("one", "two", "none")}
    await put_all(store, "site", texts | pages("one/index.md", "two/index.md"))
    target = LinkTarget.from_document(
        await store.documents.get(DocumentRef("site", "two/index.md"))
    )
    candidates = store.link_reader("site").links_to(target)
    assert {link.source.key async for page in candidates for link in page} == {
        "two/a.md",
        "none/a.md",
    }


async def test_a_canvas_links_through_its_files_and_its_cards(store):
    def canvas(file, name):
        cards = [{"type": "file", "file": file}, {"text": f'Hi\n```\n[[a]]\n```\n"[[{name}]]"'}]
        cards.append({"text": f'<a href="{quote(file)}">x</a>'})
        return json.dumps({"nodes": cards, "edges": []}, indent="\t")

    await put_all(store, "vault", {"x/a.md": "[[map.canvas]]", "map.canvas": canvas("x/a.md", "a")})
    await move_in_store(store, "vault", "x/a.md", 'y/"b".md')
    assert await read_text(store, "vault", "map.canvas") == canvas('y/"b".md', '"b"')
    await move_in_store(store, "vault", "map.canvas", "plan.canvas")
    assert await read_text(store, "vault", 'y/"b".md') == "[[plan.canvas]]"


async def test_a_canvas_card_links_to_the_section_that_it_shows(store):
    cards = [{"file": "a.md", "subpath": "#One"}, {"file": "a.md", "subpath": "#Two"}]
    await put_all(store, "vault", {"a.md": "# One", "map.canvas": json.dumps({"nodes": cards})})
    links = await listed(store, "vault", "map.canvas")
    assert [(link.anchor, missing) for link, _, missing in links] == [
        ("One", None),
        ("Two", "anchor"),
    ]


async def test_an_anchor_may_come_from_included_text(store):
    texts = {
        "a.md": "{% include part.md %}\n\n[](#one) [](#two) [](#no) [](b.md#no) [](c.md#no)",
        "_includes/part.md": '# One\n\n{{% include "more.md" %}}\n\n[](#elsewhere)',
        "_includes/more.md": "# Two",
        "b.md": "{{% status-table %}}",
        "c.md": "{{% alert %}}\n\nText.\n\n{{% /alert %}}",
    }
    await put_all(store, "site", texts)
    page = await list_links(store.link_reader("site"), "", [LinkKind.BROKEN], 100, 0)
    assert [link.destination for link, _, _ in page.links[LinkKind.BROKEN]] == ["#no", "c.md#no"]


async def test_attachments_resolve_or_are_missed(store):
    text = "![](/img/a.png) ![](../b.png) ![[b.png|20]] ![](gone.png) ![](c.png) [x](run.py)"
    await put_all(store, "site", HUGO | {"content/docs/a.md": text})
    missed = [link.path for link, _, _ in await listed(store, "site", "content/docs/a.md")]
    assert missed == ["../b.png", "b.png", "gone.png", "c.png"]

    keys = ["static/img/a.png", "content/docs/b.png", "assets/c.png", "unused/b.png"]
    assert await store.link_reader("site").linked_attachments(keys) == set(keys[:3])
    files = [await attachments.NewAttachment.prepare(key, b"x", 10) for key in keys]
    await store.writer.run(lambda transaction: attachments.save(transaction, "site", files))
    links = await listed(store, "site", "content/docs/a.md")
    assert [target.key if target else missing for _, target, missing in links] == [
        keys[0],
        keys[1],
        keys[1],
        "attachment",
        keys[2],
    ]
