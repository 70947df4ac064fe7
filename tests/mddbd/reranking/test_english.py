"""Telling English from other languages."""

import unicodedata

from mddbd.reranking.english import is_english_tag, lacks_english, looks_foreign

ENGLISH = [
    "How do I rotate the keys?",
    "kubernetes operator",
    "Los Angeles die casting",
    "Gödel and the café in São Paulo",
    "Locales: de-DE, en-US, es-ES. See example.com and /usr/de/la",
    "for (i = 0; i < n; i++) { y = a[i] * e; }",
    "",
]
FOREIGN = [
    "Wie kann ich den Schlüssel ändern?",
    "Comment changer la clé du serveur ?",
    "Hoe kan ik de sleutel in het bestand wijzigen?",
    "Como mudar a chave do servidor em uma conta?",
    "Как сменить ключ API?",
    "如何更换 API 密钥",
    "Làm thế nào để đổi khóa?",
]


def test_other_languages_are_told_by_their_script_or_their_stop_words():
    for form in ("NFC", "NFD"):
        texts = [unicodedata.normalize(form, text) for text in ENGLISH + FOREIGN]
        assert list(filter(looks_foreign, texts)) == texts[len(ENGLISH) :]


def test_a_language_without_a_list_of_stop_words_is_told_by_its_lack_of_english_ones():
    swahili = "Unaweza kubadilisha ufunguo wako katika ukurasa wa mipangilio."
    assert lacks_english([swahili] * 20)
    assert not lacks_english([swahili])
    assert not lacks_english(["You can change your key on the settings page."] * 20)


def test_a_tag_is_english_in_any_region():
    tags = ["en", "en_US", "EN-gb", "de", "eo", "zh-Hans"]
    assert list(filter(is_english_tag, tags)) == tags[:3]
