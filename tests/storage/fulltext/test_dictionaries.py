import asyncio

import pytest

from storage.collections import dictionaries
from storage.errors import TooLarge
from storage.fulltext.types import HighlightOptions, QueryMode
from tests.support.fulltext import AUTHOR, IndexedStore, put


async def test_a_term_and_its_synonyms_all_find_one_another_in_any_form(indexed):
    await indexed.add(a="a car", b="two automobiles", c="a motor vehicle", d="vehicle and motor")
    await indexed.store.dictionaries.set_synonyms("notes", "Car", ["automobile", "motor vehicle"])
    for query in ("car", "cars", "AUTOMOBILE"):
        assert await indexed.found(query) == {"a", "b", "c"}
    assert await indexed.found("motor vehicles") == {"a", "b", "c", "d"}
    assert await indexed.found("motor") == {"c", "d"}
    assert await indexed.found("car -two", mode=QueryMode.BOOLEAN) == {"a", "c"}
    assert await indexed.found('"car"') == await indexed.found("car", synonyms=False) == {"a"}


@pytest.mark.parametrize(
    ("term", "synonym", "text"),
    [
        ("wi-fi", "wlan", "no Wi-Fi here"),
        ("计算机", "电脑", "我的计算机坏了"),
        ("C++", "cpp", "C++"),
    ],
)
async def test_compounds_and_unspaced_scripts_have_synonyms(indexed, term, synonym, text):
    await indexed.add(a=text, b=synonym)
    await indexed.store.dictionaries.set_synonyms("notes", term, [synonym])
    assert await indexed.found(term) == await indexed.found(synonym) == {"a", "b"}


async def test_a_rare_synonym_ranks_below_the_common_word_typed(indexed):
    await indexed.add(rare="automobile", **{f"n{n}": "car" for n in range(5)})
    await indexed.store.dictionaries.set_synonyms("notes", "car", ["automobile"])
    *typed, last = (await indexed.search("car")).hits
    assert last.document.key == "rare"
    assert typed[-1].score / 2 < last.score < typed[-1].score
    assert (await indexed.keys("automobile"))[0] == "rare"


async def test_a_dictionary_stays_in_its_collection_when_all_are_searched(indexed):
    texts = {"auto": "automobile", "both": "car automobile", "acme": "acme"}
    await indexed.write(
        *(put(f"{c}-{key}", text, collection=c) for c in "ab" for key, text in texts.items())
    )
    await indexed.store.dictionaries.set_synonyms("a", "car", ["automobile"])
    await indexed.store.dictionaries.add_stop_words("a", ["ACME"])
    result = await indexed.search("acme car", collections=None, highlight=HighlightOptions("*"))
    assert {hit.document.key: hit.highlights[0].fragment for hit in result.hits} == {
        "a-auto": "*automobile*",
        "a-both": "*car* *automobile*",
        "b-both": "*car* automobile",
        "b-acme": "*acme*",
    }
    assert await indexed.found("acme car", collections=["b"]) == {"b-both", "b-acme"}
    assert await indexed.found("acme", collections=None) == {"a-acme", "b-acme"}


async def test_a_stop_word_of_one_language_is_found_in_another(indexed):
    await indexed.write_to_disk(put("de", "Die Katze war da", lang="de_AT"))
    await indexed.write(put("en", "Soldiers die in a war"), put("peace", "peace"))
    assert await indexed.found("war peace") == {"en", "peace"}
    assert await indexed.found("war peace", lang="de") == {"peace"}
    assert await indexed.found("war peace", lang="en") == {"de", "en", "peace"}
    assert await indexed.found("die war") == {"de", "en"}


async def test_dictionaries_outlive_their_collection_and_a_restart(tmp_path):
    async with IndexedStore(tmp_path) as indexed:
        await indexed.add(a="car")
        words = indexed.store.dictionaries
        await words.set_synonyms("notes", "car", ["cart"])
        await words.set_synonyms("notes", "car", ["wagon", "auto"])
        await words.set_synonyms("notes", "bus", ["coach"])
        await words.delete_synonyms("notes", "bus")
        await words.add_stop_words("notes", ["foo", "bar"])
        await words.delete_stop_words("notes", ["bar"])
        await indexed.store.purge_collection("notes", AUTHOR)
    async with IndexedStore(tmp_path) as indexed:
        kept = indexed.store.dictionaries.get("notes")
        assert (kept.synonyms, kept.stop_words) == ({"car": ["wagon", "auto"]}, {"foo"})


async def test_changes_made_at_once_are_all_kept_up_to_the_limits(indexed, monkeypatch):
    monkeypatch.setattr(dictionaries, "MAX_COLLECTION_ENTRIES", 3)
    monkeypatch.setattr(dictionaries, "MAX_ENTRIES", 4)
    words = indexed.store.dictionaries
    await asyncio.gather(*(words.add_stop_words("a", [word]) for word in "xyz"))
    for collection, more in (("a", ["w"]), ("b", ["v", "w"])):
        with pytest.raises(TooLarge):
            await words.add_stop_words(collection, more)
    assert {name: dictionary.stop_words for name, dictionary in words.by_collection.items()} == {
        "a": {*"xyz"}
    }
