"""Filters mean the same in SQL, in the full-text index and in a plain model."""

import operator
import random
from datetime import UTC, datetime

import pytest

from storage.errors import Invalid, TooLarge
from storage.filters import order_by_values, parse_filter, parse_number, parse_time
from storage.read.documents import MetaSort
from storage.read.selection import Selection
from tests.support.fulltext import IndexedStore, delete, put


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


# Each value as a number and as a time, written out so that the model needs no parser.
READINGS = {
    "9": (9, 9),
    "10": (10, 10),
    "10.0": (10, 10),
    "-2.5": (-2.5, -2.5),
    "1e3": (1000, 1000),
    "2026": (2026, seconds(2026, 1, 1)),
    "1773100800": (1773100800, seconds(2026, 3, 10)),
    "2026-03": (None, seconds(2026, 3, 1)),
    "2026/3/9": (None, seconds(2026, 3, 9)),
    "2026-03-10": (None, seconds(2026, 3, 10)),
    "2026-03-09T23:30:00-02:00": (None, seconds(2026, 3, 10, 1, 30)),
} | dict.fromkeys(
    ["", "Open", "open", "opened", "100%", "a_b", "a\0b", "Ärger", "蜂"], (None, None)
)
VALUES = list(READINGS)
NAMES = ["a", "ab", "é"]
COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def passes(value, name, operand):
    if name == "in":
        return value in operand
    if name == "prefix":
        return value.startswith(operand)
    if name == "contains":
        return operand.lower() in value.lower()
    for left, right in zip(READINGS[value], READINGS[operand], strict=True):
        if left is not None and right is not None:
            return COMPARISONS[name](left, right)
    return value != "" and COMPARISONS[name](value, operand)


def holds(values, operators):
    tests = {name: operand for name, operand in operators.items() if name not in ("not", "exists")}
    return (
        operators.get("exists", bool(values)) == bool(values)
        and not set(values) & set(operators.get("not", ()))
        and (not tests or any(all(passes(v, *test) for test in tests.items()) for v in values))
    )


def random_operators(rng):
    operands = {
        "in": rng.sample(VALUES, rng.randrange(8)),
        "not": rng.sample(VALUES, rng.randrange(4)),
        "prefix": rng.choice(VALUES)[:2],
        "contains": rng.choice(VALUES)[-2:].upper(),
        "exists": rng.random() < 0.6,
    } | {name: rng.choice(VALUES) for name in COMPARISONS}
    return dict(rng.sample(sorted(operands.items()), rng.choice([1, 1, 2, 3])))


@pytest.fixture
async def indexed(tmp_path):
    async with IndexedStore(tmp_path) as indexed:
        yield indexed


async def test_sql_the_index_and_a_plain_model_agree(indexed):
    rng, model = random.Random(20), {}

    def write(count):
        for key in (f"k{number}" for number in rng.sample(range(50), count)):
            meta = {name: rng.sample(VALUES, rng.randrange(3)) for name in rng.sample(NAMES, 2)}
            model[key] = meta, indexed.now
            yield put(key, "tea", meta=meta)

    await indexed.write_to_disk(*write(40), put("k0", "tea", collection="other", meta={"a": ["9"]}))
    indexed.now += 10
    await indexed.write(*write(15))
    await indexed.write(delete(model.popitem()[0]))
    reader, sizes = indexed.store.documents, set()

    for _ in range(200):
        given = {name: random_operators(rng) for name in rng.sample(NAMES, rng.choice([1, 1, 2]))}
        expected = {
            key
            for key, (meta, _) in model.items()
            if all(holds(meta.get(name, []), operators) for name, operators in given.items())
        }
        if rng.random() < 0.2:
            name, bound = rng.choice(list(COMPARISONS)), indexed.now - rng.choice([0, 0.5, 10])
            given["updatedAt"] = {name: bound}
            expected = {key for key in expected if COMPARISONS[name](model[key][1], bound)}
        conditions = parse_filter(given)
        selection = Selection(["notes"], conditions=conditions)
        numbers = await reader.numbers(selection)

        assert set(await reader.keys(selection, 100)) == expected, given
        assert await indexed.found("tea", conditions=conditions) == expected, given
        assert list(await reader.sizes_after(0, "notes", {}, 20, conditions)) == numbers[:20], given
        sizes.add(len(expected))
    assert len(sizes) > 20


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"tags": "#Project"}, {"a", "b"}),
        ({"tags": {"prefix": "#Project/"}}, {"a"}),
        ({"tags": {"not": "project/Bees"}}, {"b", "c"}),
        ({"draft": True}, {"a"}),
        ({"draft": {"not": [True]}}, {"b", "c"}),
        ({"meta.year": [2020, 2021]}, {"b"}),
        ({"meta.updatedAt": {"exists": "true"}}, {"c"}),
        ({"by": {"contains": "ZOË", "gt": None}}, {"c"}),
    ],
)
async def test_operands_are_read_as_front_matter_is(indexed, given, expected):
    await indexed.add(
        a="---\ndraft: true\n---\ntea #project/bees",
        b="---\ntags: Project\nyear: 2021\n---\ntea",
        c="---\nupdatedAt: 2020-01-01\nby: Zoe\u0308\n---\ntea",
    )
    selection = Selection(conditions=parse_filter(given))

    assert set(await indexed.store.documents.keys(selection, 10)) == expected
    assert await indexed.found("tea", conditions=selection.conditions) == expected


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"a": {"like": "x"}}, "on 'a' has the unknown operator 'like': use in, not"),
        ({"a": {}}, "needs a value, or an operator"),
        ({"a": None}, "needs a value, or an operator"),
        ({"a": {"gt": [1]}}, "takes text or a number for gt"),
        ({"a": {"in": [{}]}}, "takes text or a number for in"),
        ({"a": {"exists": "maybe"}}, "true or false"),
        ({"addedAt": {"gte": "soon"}}, "'soon' cannot bound addedAt"),
        ({"addedAt": {"prefix": "2"}}, "write meta.addedAt"),
        ({"a": ["x"] * 10_001}, "at most 100 names and 10,000 values"),
        (dict.fromkeys(map(str, range(101)), "x"), "at most 100 names"),
    ],
)
def test_a_bad_filter_is_named(given, complaint):
    with pytest.raises((Invalid, TooLarge), match=complaint):
        parse_filter(given)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-03-09 10:00:00 +0100", seconds(2026, 3, 9, 9)),
        ("2026-03-09 10:00 UTC", seconds(2026, 3, 9, 10)),
        ("2026-03-09t10:00:00.5z", seconds(2026, 3, 9, 10) + 0.5),
        ("[[2026-03-09]]", seconds(2026, 3, 9)),
        ("20260309", seconds(2026, 3, 9)),
        ("99999999", 99999999),
        ("2026-13-45", None),
        ("2026-03-09 or so", None),
    ],
)
def test_times_are_read_as_people_write_them(text, expected):
    assert parse_time(text) == expected


def test_only_decimal_numbers_are_numbers():
    assert [parse_number(text) for text in ("1_0", "nan", "1e999", "1.2.3", "٣")] == [None] * 5
    assert parse_number("9007199254740993") > parse_number("9007199254740992")


@pytest.mark.parametrize(
    ("values", "ascending", "descending"),
    [
        ([["10"], ["9"], ["-1.5"], ["9.0"]], [2, 1, 3, 0], [0, 1, 3, 2]),
        ([[], ["tbd"], ["2"], [" "], ["1"], ["Later"]], [4, 2, 5, 1, 0, 3], [2, 4, 1, 5, 0, 3]),
        ([["2026-3-9"], ["2026"], ["2025-12-31"], ["1800000000"]], [2, 1, 0, 3], [3, 0, 1, 2]),
        ([["5"], ["1", "9"]], [1, 0], [1, 0]),
    ],
)
def test_values_sort_as_what_they_are(monkeypatch, values, ascending, descending):
    monkeypatch.setattr("storage.filters._SORTED_RUN", 2)
    rows = [(number, value) for number, own in enumerate(values) for value in own or [None]]
    assert list(order_by_values(rows, ascending=True)) == ascending
    assert list(order_by_values(rows, ascending=False)) == descending


async def test_a_listing_pages_in_the_order_of_a_meta_field(indexed):
    weights = {"d": ["10"], "c": [], "b": ["9"], "a": ["10"], "e": ["200"]}
    await indexed.write(*(put(key, "", meta={"weight": weights[key]}) for key in weights))
    selection = Selection(["notes"], conditions=parse_filter({"weight": {"not": 200}}))

    page = await indexed.store.documents.list_documents(
        selection, MetaSort("weight"), ascending=True, limit=3, offset=1
    )

    assert [document.key for document in page] == ["a", "d", "c"]
