"""Per-language analysis: Snowball stemming and default stop words."""

import re
import threading

import Stemmer

from storage.analysis import arabic
from storage.analysis.tokenizer import base_emoji, fold_accents, normalize

# fmt: off
STEMMERS = {
    "ar": "arabic", "ca": "catalan", "cs": "czech", "da": "danish", "de": "german", "el": "greek",
    "en": "english", "eo": "esperanto", "es": "spanish", "et": "estonian", "eu": "basque",
    "fa": "persian", "fi": "finnish", "fr": "french", "ga": "irish", "hi": "hindi",
    "hu": "hungarian", "hy": "armenian", "id": "indonesian", "it": "italian", "lt": "lithuanian",
    "nb": "norwegian", "ne": "nepali", "nl": "dutch", "nn": "norwegian", "no": "norwegian",
    "pl": "polish", "pt": "portuguese", "ro": "romanian", "ru": "russian", "sr": "serbian",
    "sv": "swedish", "ta": "tamil", "tr": "turkish", "yi": "yiddish",
}
# fmt: on

_WITHOUT_STEMMER = {"he": "hebrew", "vi": "vietnamese"}
"""Languages that have only stop words. The English terms in their texts are stemmed as English."""

STEMMER_VERSION: str = Stemmer.version()
_INSTALLED = frozenset(Stemmer.algorithms())

# Punctuation that writers may as well leave out. Without its apostrophe `we'll` is another word,
# and without its hyphen `1-2` is another number.
_JOINED = re.compile(r"[^\W_]++(?:(?>(?<!\d)[-_]|[-_](?!\d)|'(?=t\Z|[^\W_]{3}))[^\W_]++)++")
_INITIALS = re.compile(r"[^\W\d_](?:\.[^\W\d_])+")
_HINDI_NASALS = re.compile("[ङञणन]्(?=[क-घच-झट-ढत-ध])|म्(?=[प-भ])")
"""A nasal before a consonant of its own class, which is also written as a dot: हिन्दी is हिंदी."""
_REMOVE_JOINERS = str.maketrans("", "", "-_'.")

_ACCENTED_SUFFIXES = {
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
"""Accented suffixes that a stemmer removes, and so misses in a word typed without accents."""

_FOLDED_AND_ACCENTED_SUFFIXES = {
    language: [(fold_accents(suffix), suffix) for suffix in dict.fromkeys(suffixes.split())]
    for language, suffixes in _ACCENTED_SUFFIXES.items()
}


_STOP_WORD_LISTS = {
    "arabic": """أن أو أي إذا إلى إن التي الذي الذين بعد بين تلك ثم حتى ذلك على عن عند في قبل قد
        كان كانت كل كيف لا لكن لم لماذا لن ما ماذا متى مع من هذا هذه هل هم هو هي و
        أين أية أيضا أم او اذا الى ان بها به بما حيث خلال كم كما لقد له لها ليس مما منذ هناك هؤلاء
        يكون تم يتم اللذان اللتان فيه فيها عليه عليها منه منها""",
    "czech": """a aby ale byl byla bylo být co do i jak jaká jaké jaký je jsou k kde kdo kdy když
        kolik která které který na nebo o od po pro proč při s se si ta ten to u v ve z za ze že""",
    "danish": """af at blev da de dem den der det du efter eller en er et for fra han har havde hun
        hvad hvem hvis hvor hvordan hvorfor i ikke jeg kan med men og om på sig skal som så til
        var ved vi vil""",
    "dutch": """aan als bij dan dat de deze die dit door een en er had heeft het hij hoe hoeveel ik
        in is je kan maar met naar niet of om ook op te tot uit van voor waar waarom wanneer was wat
        we welk welke werd wie wordt ze zijn""",
    "english": """a about am an and any are as at be been being but by can could did do does for
        from had has have he her his how i if in into is it its me my no not of on or our she
        should so such than that the their them then there these they this those to was we were
        what when where which who why will with would you your""",
    "finnish": """ei että he hän ja joka jos jotka kanssa koska kuin kuka kun me miksi mikä minä
        missä miten mitä mutta myös ne niin nämä ole oli olla on ovat se sen sinä sitä tai te tämä
        vai""",
    "french": """à au aux avec ce ces cette comment dans de des du elle en est et il ils je la le
        les leur mais ne nous on ou où par pas pour pourquoi quand que quel quelle qui sa se ses
        sont sur un une vous y""",
    "german": """aber als am an auch auf aus bei das dass dem den der des die du ein eine einem
        einen einer er es für hat ich im in ist kann mit nach nicht oder sich sie sind um und von
        wann war warum was wenn wer werden wie wir wird wo zu zum zur
        eines gibt haben hatte hatten ihr ihre ihren sein seine seinen seiner vom waren welche
        welchem welchen welcher welches wem wen wessen wieso wieviel wodurch wofür woher wohin womit
        worauf wurde wurden""",
    "greek": """αλλά αν από αυτά αυτή αυτό αυτός για γιατί δεν είναι είχε ένα ένας ενός έχει έχουν
        η ή ήταν θα και κατά με μια μία μιας να ο οι οποία οποίο οποίος όπως όταν ότι ποια ποιας
        ποιες ποιο ποιοι ποιον ποιος ποιου ποιους πόσα πόσες πόσο πόσοι πόσους πότε που πού προς πως
        πώς σε στα στη στην στις στο στον στους τα τη την της τι τις το τον του τους των ως""",
    "hebrew": """או אחרי איזה איזו איך איפה אילו אל אם אני את אשר גם האם הוא היא היה הייתה הם הן זאת
        זה זו יש כי כיצד כל כמה לא למה לפני מדוע מה מי מן מתי עד על עם של""",
    "hindi": """इस इसका इसकी इसके इसे इन उन उनका उनकी उनके उन्हें उस उसका उसकी उसके उसे एक और कब
        कर करता करती करते करने कहाँ कहां का कि कितना कितनी कितने किन किया किस किसका किसकी किसके
        किसने किसे की के कैसे को कौन क्या क्यों गई गए गया जब जाता जाती जाते जो तक तो था थी थे द्वारा
        नहीं ने पर भी में यह या ये लिए वह वे सा सी से हुआ हुई हुए है हैं हो होता होती होते""",
    "hungarian": """a aki ami amely az azt csak de egy el én és ez ezt ha hogy hogyan hol is ki meg
        mert mi miért mikor mint nem ő ők te vagy van vannak volt""",
    "indonesian": """ada adalah akan apa apakah atau bagaimana berapa dalam dan dari dengan di ini
        itu juga kapan ke mana mengapa oleh pada saya sebagai siapa tidak untuk yang""",
    "italian": """a al alla che chi ci come con da dal dei del della di dove e è gli ha i il in io
        la le lo ma nel nella non o per perché quando questa questo se si sono su un una uno""",
    "norwegian": """at av ble da de den denne der det du eller en er et etter for fra han har hun
        hva hvem hvis hvor hvordan hvorfor i ikke jeg kan med men og om på seg skal som så til var
        ved vi vil å""",
    "polish": """a aby ale był była było być co czy dla dlaczego do gdzie i ja jak jest jeśli kiedy
        kto która które który lub na nie o od on ona oraz po przez się są ta ten to w z za ze że""",
    "portuguese": """a ao as às com como da das de do dos e é ela ele em eu foi mas na não nas no
        nos o onde os ou para pela pelo por porque qual quando que quem se seu sua são um uma""",
    "romanian": """a acest această al ale ca care că când ce cine cu cum dacă dar de din ea el este
        eu în la mai nu o pe pentru prin sau să se sunt și şi un unde unei unui""",
    "russian": """а бы был была были было в во вы где для до если же за и из или к как когда кто ли
        мы на не но о об он она они от по почему при с со так то у что это этот я
        его ее её их какая каким каких какие какого какое какой каком какую кем кого который которые
        сколько чего чем""",
    "spanish": """a al como cómo con cuál cuando cuándo de del donde dónde el él ella en es esta
        este fue la las le lo los más no o para pero por que qué quién se si son su sus un una y
        yo""",
    "swedish": """att av de den denna det du där efter eller en ett från för hade han har hon hur i
        inte jag kan med men när och om på sig ska som så till vad var varför vem vi vid är""",
    "turkish": """ama ben bir biz bu çünkü da daha de değil diye en gibi hangi her için ile ise
        kadar ki kim mi mı mu mü nasıl ne neden nerede o olan olarak onlar sen siz şu ve veya ya
        hangisi hangisidir kaç kaçtır kimdir kime kimin nedir neler nelerdir nereye neydi neye neyi
        niçin dan den nda nde nın nin nun nün ta te yı yi yu yü ye ın in un ün""",
    "vietnamese": """ai bao bị bởi các cái cho có của cũng đã đang đâu để đến đó được gì hay hoặc
        khi không là mà một nào này nhiêu như nhưng những ở sao sẽ tại thì trong từ và vào về vì
        với""",
}
"""The function words of each language, which say little about a document."""

_STOP_WORDS = {
    name: frozenset(map(normalize, words.split())) for name, words in _STOP_WORD_LISTS.items()
}


class _Stemmers(threading.local):
    """Thread-local Snowball stemmers, since a stemmer keeps state while it works."""

    def __init__(self) -> None:
        self.by_language: dict[str, Stemmer.Stemmer] = {}


_stemmers = _Stemmers()


def stemmed_languages() -> dict[str, str]:
    """Map each language code that has an installed stemmer to the stemmer's name."""
    return {code: name for code, name in STEMMERS.items() if name in _INSTALLED}


def resolve_language(tag: str, default: str = "en") -> str:
    """Return the language for a tag such as `pt_BR`, falling back to that for `default`."""
    for candidate in (tag, default):
        code = re.split("[-_]", candidate.lower())[0]
        if STEMMERS.get(code) in _INSTALLED:
            return STEMMERS[code]
        if code in _WITHOUT_STEMMER:
            return _WITHOUT_STEMMER[code]
    return "english"


def stem(word: str, language: str) -> str:
    """Stem a normalized word.

    Accents are folded afterwards, since the stemmers' rules need them.
    """
    if (word.isascii() and not word.isalpha()) or word.isupper():
        return word
    if not word.isascii():
        if emoji := base_emoji(word):
            return emoji
        if language == "arabic":
            return arabic.stem(fold_accents(word))
        if language == "hindi":
            word = _HINDI_NASALS.sub("\u0902", fold_accents(word))
    stemmer = _stemmers.by_language.get(language)
    if stemmer is None:
        algorithm = language if language in _INSTALLED else "english"
        stemmer = _stemmers.by_language[language] = Stemmer.Stemmer(algorithm, 0)
    return fold_accents(stemmer.stemWord(word) or word)


def index_stem(word: str, language: str) -> str:
    """Return the stem that a word is indexed under, which `wi-fi` shares with `wifi`."""
    if not word.isalnum() and (_JOINED.fullmatch(word) or _INITIALS.fullmatch(word)):
        word = word.translate(_REMOVE_JOINERS)
    return stem(word, language)


def query_stems(word: str, language: str) -> set[str]:
    """Return the stems to search for, since the query or the document may lack accents."""
    folded = fold_accents(word)
    if language == "arabic" and folded.isalpha() and not folded.isascii():
        return arabic.stems_with_proclitics(folded) | {stem(word, language)}
    others = _restore_accents(word, language) if folded == word else [folded]
    return {index_stem(spelling, language) for spelling in (word, *others)}


def _restore_accents(word: str, language: str) -> list[str]:
    """Return the accented spellings that a word typed without accents may stand for."""
    return [
        word.removesuffix(folded) + accented
        for folded, accented in _FOLDED_AND_ACCENTED_SUFFIXES.get(language, ())
        if word.endswith(folded)
    ]


def stop_words(language: str) -> frozenset[str]:
    """Return the default stop words for a language, which may have none."""
    return _STOP_WORDS.get(language, frozenset())
