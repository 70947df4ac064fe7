"""The accented endings that stemmers take off, and so miss in a word typed without accents."""

from storage.words.analysis import fold

_ENDINGS = {
    "catalan": "ació ència ències ància àncies ió ós ès és à às í ís ïble ïbles",
    "czech": "á é í ý ů ě ám ém ím ým ům ách ích ých ého ího ému ími ými ové ová ový",
    "french": """é és ée ées èrent ière ières ièrement ément éments ité ités ivité ivités
        abilité abilités ât âmes âtes ît îmes îtes""",
    "hungarian": "ból ből ról ről tól től ért ként nál nél höz ön ök ét át ák ék ává évé ság ség",
    "italian": "à ì ò ità ività abilità erà erò irà irò",
    "polish": "ą ę ów ć ść ści ścią ać ić eć ał ała ało ały ił iła iło iły ący ąca ące ają",
    "portuguese": """ão ões ães ção ções ação ações ução uções ável áveis ível íveis ância âncias
        ência ências á ás ê ará arás arão erá erás erão irá irás irão ávamos íamos aríamos eríamos
        iríamos""",
    "romanian": "ă ări ării ărilor ție ția ții ției țiile țiilor ăți ății ăților ând ează ește ști",
    "spanish": """ó é í ió ía ías ían íamos ábamos áis éis ación ución ión ará arás arán aré erá
        erás erán eré irá irás irán iré aría arían ería erían iría irían logía logías""",
    "turkish": "ı ü ın ün sı sü yı yü nın nün ları ların larını ımız ümüz dır dür mış miş muş müş",
}

_BARE_AND_ACCENTED = {
    language: [(fold(ending), ending) for ending in dict.fromkeys(endings.split())]
    for language, endings in _ENDINGS.items()
}


def with_accented_endings(word: str, language: str) -> list[str]:
    """The ways that a word without accents may have been meant. Takes the name of a stemmer."""
    return [
        word.removesuffix(bare) + accented
        for bare, accented in _BARE_AND_ACCENTED.get(language, ())
        if word.endswith(bare)
    ]
