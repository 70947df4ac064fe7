"""The function words of each language, which say little about a document."""

from storage.words.analysis import normalise

_LISTS = {
    "arabic": """أن أو أي إذا إلى إن التي الذي الذين بعد بين تلك ثم حتى ذلك على عن عند في قبل قد
        كان كانت كل كيف لا لكن لم لماذا لن ما ماذا متى مع من هذا هذه هل هم هو هي و""",
    "danish": """af at blev da de dem den der det du efter eller en er et for fra han har havde hun
        hvad hvem hvis hvor hvordan hvorfor i ikke jeg kan med men og om på sig skal som så til
        var ved vi vil""",
    "dutch": """aan als bij dan dat de deze die dit door een en er had heeft het hij hoe ik in is je
        kan maar met naar niet of om ook op te tot uit van voor waar waarom was wat we wie wordt
        ze zijn""",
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
        wann war warum was wenn wer werden wie wir wird wo zu zum zur""",
    "hungarian": """a aki ami amely az azt csak de egy el én és ez ezt ha hogy hogyan hol is ki meg
        mert mi miért mikor mint nem ő ők te vagy van vannak volt""",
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
        мы на не но о об он она они от по почему при с со так то у что это этот я""",
    "spanish": """a al como cómo con cuál cuando cuándo de del donde dónde el él ella en es esta
        este fue la las le lo los más no o para pero por que qué quién se si son su sus un una y
        yo""",
    "swedish": """att av de den denna det du där efter eller en ett från för hade han har hon hur i
        inte jag kan med men när och om på sig ska som så till vad var varför vem vi vid är""",
    "turkish": """ama ben bir biz bu çünkü da daha de değil diye en gibi hangi her için ile ise
        kadar ki kim mi mı mu mü nasıl ne neden nerede o olan olarak onlar sen siz şu ve veya ya""",
}

_BY_LANGUAGE = {name: frozenset(map(normalise, words.split())) for name, words in _LISTS.items()}


def stop_words(language: str) -> frozenset[str]:
    """Takes the name of a stemmer."""
    return _BY_LANGUAGE.get(language, frozenset())
