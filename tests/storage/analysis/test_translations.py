"""Language markers in keys: which count as evidence, and the key that translations share."""

import pytest

from storage.analysis.translations import (
    detect_markers,
    language_of,
    matches_langs,
    translation_key,
)

DOCUSAURUS = "i18n/ja/docusaurus-plugin-content"


@pytest.mark.parametrize(
    "site",
    [
        "en/a.md ja/a.md=ja ja/only.md=ja",
        "a.md b.md ja/a.md=ja",
        "index.md de/index.md=de",
        "content/en/a.md content/zh-cn/a.md=zh-CN content/pt_BR/a.md=pt-BR README.md",
        "en/about.md de/ueber-uns.md=de",
        "en/index.md it/index.md=it hr/index.md=hr",
        "fr/a.md=fr ja/a.md=ja it/a.md=it sw/a.md=sw",
        "setup.md usage.md it/setup.md=it it/usage.md=it",
        "content/a.md content.zh/a.md=zh",
        "docs/a.md docs/zh-Hant/a.md=zh-Hant docs/jp/a.md=ja",
        f"docs/a.md {DOCUSAURUS}-docs/current/a.md=ja {DOCUSAURUS}-blog/b.md=ja",
        "page.md page.ja.md=ja page.it.md=it lone.ja.md=ja Node.js.md Socket.io.md",
        "page.en.md page.uk.md=uk",
        "README.zh-CN.md=zh-CN",
        "README.md README_CN.md=zh-CN user.md user_id.md",
        "how-to.md how-to-zh.md=zh how.md",
        "a.md index.md ja/a.md=ja ja/index.md=ja it/index.md it/vpn.md",
        # None of the rest has a translation.
        "it/vpn.md go/modules.md notes.md",
        "index.md it/index.md hr/index.md",
        "it/index.md it/faq.md it/onboarding.md hr/index.md hr/faq.md hr/onboarding.md",
        "faq.md team.md it/faq.md it/team.md legal/faq.md legal/team.md",
        "index.md es/index.md es/mappings.md kafka/index.md",
        "sdk/ts/install.md sdk/cs/install.md sdk/go/install.md sdk/install.md",
        "try.md try-it.md Button.md Button.ts.md Program.cs.md",
        "com.md com.ar.md example.co.md example.co.uk.md",
        "a.md to-do/a.md my-db/a.md",
    ],
)
def test_only_parallel_pages_set_a_language(site):
    pages = (page.partition("=") for page in site.split())
    expected = {key: lang or "en" for key, _, lang in pages}
    markers = detect_markers(expected)
    assert {key: language_of(key, markers, "en") for key in expected} == expected


@pytest.mark.parametrize(
    ("key", "lang", "shared"),
    [
        ("ja/a.md", "ja", "a.md"),
        ("content/en/it/a.md", "en_US", "content/it/a.md"),
        ("docs/zh-cn/a.md", "zh", "docs/a.md"),
        ("v1.2/a.pt-br.mdx", "pt_BR", "v1.2/a.mdx"),
        ("it/a.md", "en", "it/a.md"),
        ("ja.md", "ja", "ja.md"),
        (f"site/{DOCUSAURUS}-docs/current/a.md", "ja", "site/docs/a.md"),
        (f"{DOCUSAURUS}-docs/version-1.0/a.md", "ja", "versioned_docs/version-1.0/a.md"),
        (f"{DOCUSAURUS}-docs-community/current/a.md", "ja", "community/a.md"),
    ],
)
def test_the_translation_key_lacks_the_marker_of_the_documents_language(key, lang, shared):
    assert translation_key(key, lang) == shared


def test_a_language_filter_matches_regional_variants():
    tags = ["pt", "pt_BR", "PT-pt", "ptx", "en"]
    assert [tag for tag in tags if matches_langs(tag, ["pt"])] == tags[:3]
    assert [tag for tag in tags if matches_langs(tag, ["pt-br", "en"])] == ["pt_BR", "en"]
