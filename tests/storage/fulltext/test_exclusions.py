"""Mode `auto` tells exclusions and operators from text, and never undoes what a query demands."""

import pytest

from storage.fulltext.types import RankingAlgorithm


@pytest.fixture
async def indexed(indexed):
    await indexed.add(
        rust="Rust has no garbage collector.",
        both="Rust and Java compared. Java has a virtual machine.",
        java="Java runs on a virtual machine. Start it with java -jar app.",
        jam="A jar of jam, and a jar of honey in a jar.",
        jars="Rust forms on the lid of a jar.",
        lava="Rust is the colour of lava.",
        ls="List files with ls -la, or rehearse with --dry-run.",
        find="Run find /var/log -type f -name syslog.",
        names="A cluster has a name, and so has a node.",
        nodes="The name of a node is not found in its log.",
        cluster="A cluster elects a leader.",
        sql="Declare the column NOT NULL. Use CREATE OR REPLACE for a view.",
        s3="A snapshot goes to S3.",
        disk="A snapshot goes to disk.",
    )
    return indexed


async def read(indexed, query, **options):
    result = await indexed.search(query, limit=100, **options)
    return {hit.document.key for hit in result.hits}, " ".join(result.notices)


@pytest.mark.parametrize("options", [{}, {"fuzzy": 1}, {"algorithm": RankingAlgorithm.PMISPARSE}])
@pytest.mark.parametrize("query", ["rust -java", "-java rust", "what is rust -java"])
async def test_a_dash_excludes_a_word(indexed, query, options):
    keys, notices = await read(indexed, query, **options)

    assert keys == {"rust", "jars", "lava"}
    assert "-java excluded" in notices


@pytest.mark.parametrize(
    ("query", "first", "option"),
    [
        ("ls -la", "ls", "-la"),
        ("-la", "ls", "-la"),
        ("java -jar", "java", "-jar"),
        ("find -name", "find", "-name"),
        ("find -type f -name", "find", "-type"),
        ("what does the -name option do", "find", "-name"),
        ("ls -a", "ls", "-a"),
        ("ls -xyz", "ls", "-xyz"),
    ],
)
async def test_an_option_is_searched_for(indexed, query, first, option):
    result = await indexed.search(query)

    assert result.hits[0].document.key == first
    assert result.notices[0].startswith(f"{option} was searched for as text")


async def test_an_option_of_another_command_is_still_an_exclusion(indexed):
    assert await indexed.found("cluster -name") == {"cluster"}
    assert await indexed.found("rust -jar") == {"rust", "both", "lava"}


async def test_each_notice_gives_the_syntax_for_the_alternative(indexed):
    assert 'write -"jar"' in (await read(indexed, "java -jar"))[1]
    assert await read(indexed, 'java -"jar"') == ({"both"}, "")
    assert 'write "-java"' in (await read(indexed, "rust -java"))[1]
    assert await read(indexed, 'rust "-java"') == ({"both", "java"}, "")


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ("snapshot NOT S3", {"disk"}),
        ("S3 AND snapshot", {"s3"}),
        ("RUST AND JAVA", {"both"}),
        ("JAVA AND NOT rust", {"java"}),
        ("how do I take a snapshot NOT disk", {"s3"}),
    ],
)
async def test_an_operator_works_next_to_capitals(indexed, query, keys):
    found, notices = await read(indexed, query)

    assert found == keys
    assert "read as an operator" in notices


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("column NOT NULL", "sql"),
        ("NOT NULL", "sql"),
        ("CREATE OR REPLACE", "sql"),
        ("NODE NOT FOUND", "nodes"),
        ("why is my node NOT found", "nodes"),
        ("do NOT rehearse", "ls"),
    ],
)
async def test_an_operator_that_is_part_of_the_text_is_a_word(indexed, query, first):
    result = await indexed.search(query)

    assert result.hits[0].document.key == first
    assert "read as a word" in result.notices[0]


@pytest.mark.parametrize(
    ("query", "suggestion"),
    [
        ("honey NOT jam", "honey"),
        ("honey -jam", "honey"),
        ("rust AND cobol", "rust cobol"),
        ("rust AND cobol?", "rust cobol?"),
        ("rust AND cobol for a beginner", "rust cobol for a beginner"),
        ("can I have garbage AND cobol together?", "can I have garbage cobol together?"),
        ('"virtual rust"', "virtual rust"),
        ('"virtual rust" java', "virtual rust java"),
        ('"virtual machnie"', '"virtual machine"'),
        ("fortran AND cobol", None),
        ("what is in the honey -jam", "what is in the honey"),
    ],
)
async def test_a_query_that_matches_nothing_gets_only_a_suggestion(indexed, query, suggestion):
    result = await indexed.search(query)

    assert (result.hits, result.suggestion) == ([], suggestion)


@pytest.mark.parametrize("query", ["-java", "NOT java", '-"virtual machine"'])
async def test_an_exclusion_alone_finds_nothing_and_says_why(indexed, query):
    keys, notices = await read(indexed, query)

    assert not keys
    assert "only excludes" in notices


@pytest.mark.parametrize("query", ['what is a "garbage collection pause"', '"garbage truck" why?'])
async def test_a_question_is_answered_although_its_quotation_is_inexact(indexed, query):
    assert "rust" in (await read(indexed, query))[0]


async def test_brackets_that_cannot_group_are_reported(indexed):
    assert "Brackets were read as text" in (await read(indexed, "rust AND (java"))[1]


@pytest.mark.parametrize(
    ("kept", "excluded"), [("東京", "大阪"), ("서울", "부산"), ("すし", "うどん"), ("北京", "茶")]
)
async def test_a_dash_excludes_a_word_of_a_script_without_spaces(indexed, kept, excluded):
    await indexed.add(a=f"{kept} 観光", b=f"{kept} {excluded} 観光")

    assert await indexed.found(f"{kept} -{excluded}") == {"a"}


@pytest.mark.parametrize(("command", "option"), [("ps", "-aux"), ("tar", "-xzf")])
async def test_an_option_that_documents_write_without_a_dash_is_suggested(indexed, command, option):
    await indexed.add(shell="list processes: ps aux; unpack with tar xzf a.tgz")
    result = await indexed.search(f"{command} {option}")

    assert (result.hits, result.suggestion) == ([], f'{command} "{option}"')
    assert await indexed.found(result.suggestion) == {"shell"}


@pytest.mark.parametrize(
    "exclusion", ["-java", "-jav*", '-"jav*"', "(-java)", "(-jav*)", '(-"java")', "(-java -honey)"]
)
async def test_each_spelling_of_an_exclusion_excludes(indexed, exclusion):
    await indexed.add(adjacent="rust java")
    keys, notices = await read(indexed, f"rust {exclusion}")

    assert keys == {"rust", "jars", "lava"}
    assert ("excluded" in notices) == ('"' not in exclusion)


async def test_an_option_in_brackets_is_searched_for(indexed):
    assert await indexed.found("ls (-la)") == {"ls"}
