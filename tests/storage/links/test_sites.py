"""The URL paths of pages under each generator."""

from storage.links import sites
from storage.links.sites import Page, Site
from storage.markdown.slugs import Generator

HUGO = Site(Generator.HUGO)
MKDOCS = Site(Generator.MKDOCS)
DOCUSAURUS = Site(Generator.DOCUSAURUS)
JEKYLL = Site(Generator.JEKYLL)
PRETTY_JEKYLL = JEKYLL._replace(directory_urls=True)


def page(key, lang="en", **meta):
    return Page(key, lang, {name: value.split("|") for name, value in meta.items()})


PATHS = [
    (HUGO, page("_index.md"), "/"),
    (HUGO, page("A b/Q&A (v1.2).md"), "/a-b/qa-v1.2/"),
    (HUGO, page("a/_index.md", slug="ignored"), "/a/"),
    (HUGO, page("a/b/index.md", Slug="Other One"), "/a/other-one/"),
    (HUGO, page("a.md", url="/Kept/Case"), "/Kept/Case/"),
    (HUGO, page("a.md", url="https://example.org/source"), "/a/"),
    (HUGO, page("a.ja.md", "ja", url="x/y.html"), "/ja/x/y.html"),
    (HUGO, page("en/docs/a.md"), "/docs/a/"),
    (HUGO, page("pt-BR/_index.md", "pt-BR"), "/pt-br/"),
    (HUGO, page("it/a.md"), "/it/a/"),
    (HUGO._replace(root="content/"), page("content/ja/a.md", "ja"), "/ja/a/"),
    (HUGO._replace(root="content/"), page("README.md"), None),
    (HUGO._replace(directory_urls=False), page("a/b.md"), "/a/b.html"),
    (
        HUGO._replace(permalinks={"posts": "/:year/:month/:slug/"}),
        page("posts/a.md", title="Hi There", date="2024-03-05T10:00:00Z"),
        "/2024/03/hi-there/",
    ),
    (MKDOCS, page("Guide/README.md"), "/Guide/"),
    (MKDOCS, page("a b.de.md", "de", slug="ignored"), "/de/a b/"),
    (MKDOCS._replace(directory_urls=False), page("a/b.md"), "/a/b.html"),
    (DOCUSAURUS, page("docs/01-guide/02 - setup.mdx"), "/docs/guide/setup"),
    (DOCUSAURUS, page("docs/1.2-notes.md"), "/docs/1.2-notes"),
    (DOCUSAURUS, page("docs/Guide/guide.md"), "/docs/Guide/"),
    (DOCUSAURUS, page("guide/a.md", id="b"), "/guide/b"),
    (DOCUSAURUS, page("docs/guide/a.md", id="b", slug="../c"), "/docs/c"),
    (DOCUSAURUS, page("docs/guide/a.md", slug="/"), "/docs/"),
    (DOCUSAURUS, page("versioned_docs/version-1.0/a.md"), "/docs/1.0/a"),
    (DOCUSAURUS, page("i18n/fr/docusaurus-plugin-content-docs/current/a.md", "fr"), "/fr/docs/a"),
    (DOCUSAURUS, page("blog/2021-08-26-welcome/index.md"), "/blog/2021/08/26/welcome"),
    (DOCUSAURUS, page("src/pages/index.mdx"), "/"),
    (JEKYLL, page("a/B c.md"), "/a/B c.html"),
    (JEKYLL, page("a/README.md"), "/a/"),
    (JEKYLL, page("_api/index.md"), "/api/"),
    (JEKYLL, page("_api/My_Page.md", permalink="/:collection/z/:name/"), "/api/z/my-page/"),
    (
        JEKYLL,
        page("blog/_posts/2020-1-3-A b.md", categories="One"),
        "/blog/one/2020/01/03/A-b.html",
    ),
    (PRETTY_JEKYLL, page("_posts/2020-01-03-a.md", date="2021-05-06", slug="b"), "/2021/05/06/b/"),
    (PRETTY_JEKYLL, page("_api/index.md"), "/api/index/"),
    (Site(Generator.OBSIDIAN), page("Plugins/Daily notes.md"), "/Plugins/Daily notes"),
    (Site(Generator.OBSIDIAN), page("Plugins/Daily notes.md", permalink="daily"), "/daily"),
    (Site(Generator.GITHUB), page("docs/a.md", slug="ignored"), "/docs/a.md"),
]


def test_each_generator_has_its_own_paths():
    assert [(given, sites.url_path(given, site)) for site, given, _ in PATHS] == [
        (given, path) for _, given, path in PATHS
    ]


def test_only_hugo_resolves_an_alias_against_the_folder_of_the_page():
    moved = page("a/b/index.md", aliases="/x/|y|../z", redirect_from="/x/|y")

    assert sites.alias_paths(moved, HUGO) == ["/x/", "/a/y", "/z"]
    assert sites.alias_paths(moved, JEKYLL) == ["/x/", "/y"]


def test_without_a_generator_only_an_explicit_path_rules_the_others_out():
    def possible(given):
        return set(map(sites.comparable, sites.possible_paths(given)))

    assert possible(page("docs/01-A.md")) == {"docs/01-a", "01-a", "docs/a", "a"}
    assert possible(page("docs/01-A.md", permalink="/b/index.html")) == {"b"}


def test_drafts_and_fragments_are_not_published():
    assert sites.is_published(page("_api/a.md", draft="true"), JEKYLL)
    assert not sites.is_published(page("_includes/a.md"), JEKYLL)
    assert not sites.is_published(page("a.md", published="False"), JEKYLL)
    assert not sites.is_published(page("docs/_partial.mdx"), DOCUSAURUS)
