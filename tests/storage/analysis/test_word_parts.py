"""Searches for emoji, tags, the constituents of compounds, and words with affixes."""

import pytest

from tests.support.fulltext import IndexedStore, put

FOUND = {
    "en": [
        ("🔴 Fix the leak", "🔴"),
        ("done✅next", "✅"),
        ("I ❤\ufe0f it", "❤"),
        ("⚠ careful", "⚠\ufe0f"),
        ("👍🏽", "👍"),
        ("🤷\u200d♀\ufe0f", "🤷"),
        ("🇩🇪🇫🇷", "🇫🇷"),
        ("👩🏽\u200d💻", "👩\u200d💻"),
        ("השולחן", "שולחן"),
    ],
    "de": [
        ("Haftpflichtversicherung", "Versicherung"),
        ("Garten\u00adschlauch", "Schlauch"),
        ("Arbeitsvertrag", "Arbeit"),
        ("Krankenhäuser", "Haus"),
        ("Tageszeitungen", "Zeitung"),
        ("Schulbuch", "Schule"),
        ("Schreibtisch", "Tisch"),
        ("Kindergartenplatz", "Garten"),
        ("Die Finanzen und das Finanzamt", "Amt"),
    ],
    "nl": [("ziektekostenverzekering", "verzekering"), ("fietsenstalling", "fiets")],
    "sv": [("sjukförsäkringen", "försäkring")],
    "he": [("המפתח", "מפתח"), ("ספר", "והספר"), ("בבית", "לבית")],
    "ko": [("책 목록", "책을"), ("집에서", "집은"), ("학교는", "학교에서"), ("물을", "물")],
    "ar": [("فريق", "الفريق"), ("والمدرسة", "مدرسه"), ("بكتاب", "الكتاب"), ("١٩٩٠", "1990")],
    "hi": [("हिन्दी", "हिंदी"), ("ज़्यादा", "ज्यादा")],
    "tr": [("üniversitesinde", "üniversite")],
}

NOT_FOUND = {
    "en": [("🟢", "🔴"), ("🇩🇪🇸🇪", "🇪🇸"), ("👩\u200d💻", "💻"), ("database", "base")],
    "de": [
        ("praktisch", "Tisch"),
        ("Autor automatisch", "Auto"),
        ("Preis Landkreis", "Reis"),
        ("insgesamt", "Amt"),
        ("Aufwand", "Wand"),
        ("Versicherung Hausratversicherung", "Sicherung"),
        ("Wirtschaft", "Wirt"),
        ("laufende", "Ende"),
    ],
    "he": [("מספרים", "ספר")],
    "ko": [("책임", "책을"), ("사 년", "사과")],
}


@pytest.mark.parametrize(("table", "is_found"), [(FOUND, True), (NOT_FOUND, False)])
async def test_matches(tmp_path, table, is_found):
    cases = [(lang, *pair) for lang, pairs in table.items() for pair in pairs]
    async with IndexedStore(tmp_path) as indexed:
        await indexed.write(
            *(put(str(n), text, lang=lang) for n, (lang, text, _) in enumerate(cases))
        )
        wrong = [
            (text, query, mode)
            for number, (_, text, query) in enumerate(cases)
            for mode in ("auto", "boolean")
            if (str(number) in await indexed.keys(query, mode=mode)) != is_found
        ]
    assert wrong == []


async def test_the_word_as_typed_ranks_first(tmp_path):
    async with IndexedStore(tmp_path) as indexed:
        await indexed.write(
            put("part", "Der Gartenschlauch leckt.", lang="de"),
            put("whole", "Der alte Schlauch im Keller leckt.", lang="de"),
            put("prose", "# Not urgent\n\nNothing urgent. See page#urgent"),
            put("tagged", "Paint the fence before the frost comes. #urgent/garden"),
        )
        assert await indexed.keys("Schlauch") == ["whole", "part"]
        assert await indexed.keys("Schlauch", stemming=False) == ["whole"]
        assert await indexed.keys("#urgent") == ["tagged", "prose"]
