"""Markdown as people write it, loaded through REST or `mddbd import`, then used and read.

Each folder in `tests/cases/markdown` has `files/` and a `case.json`, which says how to load them
(`do.load`), which requests to make (`do.first`), and what a read (`do.read`, with the arguments in
`do.with`) must then give (`expect`).
"""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support.samples import form

CASES = Path(__file__).parents[1] / "cases" / "markdown"

READS = {
    "title": ("get", {}, lambda found: found["title"]),
    "contentMd": ("get", {}, lambda found: found["contentMd"]),
    "outline": ("get", {"outline": True}, lambda found: pluck("heading", found["outline"])),
    "keys": ("search", {}, lambda found: sorted(pluck("key", found))),
    "hits": ("fts", {}, lambda found: sorted(hit_keys(found))),
    "first hit": ("fts", {}, lambda found: next(iter(hit_keys(found)), None)),
    "backlinks": ("links", {}, lambda found: sorted(pluck("key", found["backlinks"]))),
    "broken": ("links", {}, lambda found: pluck("target", found["broken"])),
}
"""Each read's route, its fixed arguments, and the part of its response that is compared."""


def pluck(name, items):
    return [item[name] for item in items]


def hit_keys(found):
    return pluck("key", pluck("document", found["results"]))


def load_cases(*ways):
    cases = {path.parent.name: json.loads(path.read_bytes()) for path in CASES.glob("*/case.json")}
    return {name: cases[name] for name in sorted(cases) if cases[name]["do"]["load"] in ways}


def read_files(name):
    root = CASES / name / "files"
    paths = filter(Path.is_file, sorted(root.rglob("*")))
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


async def add(client, name, case):
    for key, data in read_files(name).items():
        await client.add(key, data.decode(), name, lang=case["do"].get("lang", "en"))


async def upload(client, name, case):
    for key, data in read_files(name).items():
        body, headers = form({key: data}, collection=name, key=key)
        assert (await client.rest("upload", body, headers=headers)).status == 200, name


async def read(client, name, steps):
    for request in steps.get("first", ()):  # A refusal may be the right response.
        await client.rest(
            request["route"].removeprefix("/v1/"), {"collection": name} | request["body"]
        )
    route, fixed, select = READS[steps["read"]]
    arguments = {"collection": name} | fixed | steps.get("with", {})
    if route == "links":
        return select((await client.rest(route, params=arguments)).json)
    return select(await client.ok(route, **arguments))


def is_expected(value, expected):
    if not isinstance(expected, dict):
        return value == expected
    return all(part in value for part in expected.get("has", ())) and not any(
        part in value for part in expected.get("lacks", ())
    )


async def find_failures(client, cases, load):
    assert cases
    failures = {}
    for name, case in cases.items():
        await load(client, name, case)
        if not is_expected(value := await read(client, name, case["do"]), case["expect"]):
            failures[name] = value
    return failures


async def test_added_texts(client):
    assert await find_failures(client, load_cases("add"), add) == {}


@pytest.mark.needs_extra("convert")
async def test_uploaded_files(client):
    assert await find_failures(client, load_cases("upload"), upload) == {}


@pytest.mark.sqlite_only("the command finds the server by the database's file")
async def test_imported_folders(client, workspace):
    async def run_import(client, name, case):
        workspace.write({f"{name}/{key}": data for key, data in read_files(name).items()})
        arguments = ("import", name, "--collection", name, "--db", "test.db")
        finished = await asyncio.to_thread(workspace.run, *arguments)
        assert finished.returncode == 0, finished.stderr

    assert await find_failures(client, load_cases("import"), run_import) == {}
