import asyncio

import pytest

from storage.collections import dictionaries
from storage.errors import TooLarge
from storage.fulltext.types import HighlightOptions, Mode
from tests.support.fulltext import AUTHOR, Library, put


async def test_a_term_and_its_synonyms_all_find_one_another_in_any_form(library):
    await library.add(a="a car", b="two automobiles", c="a motor vehicle", d="vehicle and motor")
    await library.store.dictionaries.set_synonyms("notes", "Car", ["automobile", "motor vehicle"])
    for query in ("car", "cars", "AUTOMOBILE"):
        assert await library.found(query) == {"a", "b", "c"}
    assert await library.found("motor vehicles") == {"a", "b", "c", "d"}
    assert await library.found("motor") == {"c", "d"}
    assert await library.found("car -two", mode=Mode.BOOLEAN) == {"a", "c"}
    assert await library.found('"car"') == await library.found("car", synonyms=False) == {"a"}


@pytest.mark.parametrize(
    ("term", "synonym", "text"),
    [
        ("wi-fi", "wlan", "no Wi-Fi here"),
        ("计算机", "电脑", "我的计算机坏了"),
        ("C++", "cpp", "C++"),
    ],
)
async def test_compounds_and_unspaced_scripts_have_synonyms(library, term, synonym, text):
    await library.add(a=text, b=synonym)
    await library.store.dictionaries.set_synonyms("notes", term, [synonym])
    assert await library.found(term) == await library.found(synonym) == {"a", "b"}


async def test_a_rare_synonym_ranks_below_the_common_word_typed(library):
    await library.add(rare="automobile", **{f"n{n}": "car" for n in range(5)})
    await library.store.dictionaries.set_synonyms("notes", "car", ["automobile"])
    *typed, last = (await library.search("car")).hits
    assert last.document.key == "rare"
    assert typed[-1].score / 2 < last.score < typed[-1].score
    assert (await library.keys("automobile"))[0] == "rare"


async def test_a_dictionary_stays_in_its_collection_when_all_are_searched(library):
    texts = {"auto": "automobile", "both": "car automobile", "acme": "acme"}
    await library.write(
        *(put(f"{c}-{key}", text, collection=c) for c in "ab" for key, text in texts.items())
    )
    await library.store.dictionaries.set_synonyms("a", "car", ["automobile"])
    await library.store.dictionaries.add_stop_words("a", ["ACME"])
    result = await library.search("acme car", collections=None, highlight=HighlightOptions("*"))
    assert {hit.document.key: hit.highlights[0].fragment for hit in result.hits} == {
        "a-auto": "*automobile*",
        "a-both": "*car* *automobile*",
        "b-both": "*car* automobile",
        "b-acme": "*acme*",
    }
    assert await library.found("acme car", collections=["b"]) == {"b-both", "b-acme"}
    assert await library.found("acme", collections=None) == {"a-acme", "b-acme"}


async def test_a_stop_word_of_one_language_is_found_in_another(library):
    await library.write_to_disk(put("de", "Die Katze war da", lang="de_AT"))
    await library.write(put("en", "Soldiers die in a war"), put("peace", "peace"))
    assert await library.found("war peace") == {"en", "peace"}
    assert await library.found("war peace", lang="de") == {"peace"}
    assert await library.found("war peace", lang="en") == {"de", "en", "peace"}
    assert await library.found("die war") == {"de", "en"}


async def test_dictionaries_outlive_their_collection_and_a_restart(tmp_path):
    async with Library(tmp_path) as library:
        await library.add(a="car")
        words = library.store.dictionaries
        await words.set_synonyms("notes", "car", ["cart"])
        await words.set_synonyms("notes", "car", ["wagon", "auto"])
        await words.set_synonyms("notes", "bus", ["coach"])
        await words.delete_synonyms("notes", "bus")
        await words.add_stop_words("notes", ["foo", "bar"])
        await words.delete_stop_words("notes", ["bar"])
        await library.store.purge_collection("notes", AUTHOR)
    async with Library(tmp_path) as library:
        kept = library.store.dictionaries.of("notes")
        assert (kept.synonyms, kept.stop_words) == ({"car": ["wagon", "auto"]}, {"foo"})


async def test_changes_made_at_once_are_all_kept_up_to_the_limits(library, monkeypatch):
    monkeypatch.setattr(dictionaries, "MAX_COLLECTION_ENTRIES", 3)
    monkeypatch.setattr(dictionaries, "MAX_ENTRIES", 4)
    words = library.store.dictionaries
    await asyncio.gather(*(words.add_stop_words("a", [word]) for word in "xyz"))
    for collection, more in (("a", ["w"]), ("b", ["v", "w"])):
        with pytest.raises(TooLarge):
            await words.add_stop_words(collection, more)
    assert {name: dictionary.stop_words for name, dictionary in words.by_collection.items()} == {
        "a": {*"xyz"}
    }
