"""The public surface changes only on purpose: routes, tools, settings, commands and the plugin API.

Descriptions are left out, so they may improve freely. After a deliberate change, run
`python -m tests.test_public_surface`, and give any upgrade step in CHANGELOG.md.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import click
import pytest

import mcp_endpoint
from config.settings import Settings, setting_names
from mddbd.cli import main
from mddbd.plugins import Server
from mddbd.rest.openapi import build_openapi_document
from mddbd.rest.routes import ROUTES
from mddbd.tools.toolsets import BUILTIN_TOOLS, TOOLSET_BY_TOOL

SNAPSHOT = Path(__file__).with_name("public_surface.jsonl")


def strip_descriptions(value):
    if isinstance(value, list):
        return list(map(strip_descriptions, value))
    if not isinstance(value, dict):
        return value
    return {
        name: strip_descriptions(item)
        for name, item in value.items()
        if not (name in ("description", "summary", "title") and isinstance(item, str))
    }


def routes():
    paths = build_openapi_document(ROUTES, requires_auth=True)["paths"]
    found = {f"{verb.upper()} {path}": paths[path][verb] for path in paths for verb in paths[path]}
    for route in found.values():
        errors = [status for status, response in route["responses"].items() if "$ref" in response]
        route["errors"] = " ".join(errors)
        for status in errors:
            del route["responses"][status]
    return found


def schemas():
    return build_openapi_document(ROUTES, requires_auth=True)["components"]["schemas"]


def tools():
    return {
        tool.name: {
            "toolset": TOOLSET_BY_TOOL[tool.name],
            "input": tool.full_schema(),
        }
        for tool in BUILTIN_TOOLS
    }


def settings():
    return {
        name: [field.default, *dataclasses.astuple(setting_names(name))[:3]]
        for name, field in Settings.model_fields.items()
    }


def commands(command=main, name="mddbd"):
    found = {name: sorted(flag for p in command.params for flag in p.opts + p.secondary_opts)}
    if isinstance(command, click.Group):
        for word, subcommand in command.commands.items():
            found |= commands(subcommand, f"{name} {word}")
    return found


def plugin_api():
    def parameters(function):
        return list(inspect.signature(function).parameters)

    def describe(exported):
        if inspect.isfunction(exported):
            return parameters(exported)
        if not inspect.isclass(exported):
            return None
        members = {
            name: parameters(member) if inspect.isfunction(member) else None
            for name, member in vars(exported).items()
            if not name.startswith("_")
        }
        return dict.fromkeys(n for n in inspect.get_annotations(exported) if n[0] != "_") | members

    exported = {name: getattr(mcp_endpoint, name) for name in mcp_endpoint.__all__}
    return {name: describe(value) for name, value in (exported | {"Server": Server}).items()}


PARTS = (routes, schemas, tools, settings, commands, plugin_api)


def current(part):
    return {name: json.loads(json.dumps(strip_descriptions(item))) for name, item in part().items()}


@pytest.mark.parametrize("part", PARTS)
def test_the_surface_matches_its_snapshot(part):
    rows = map(json.loads, SNAPSHOT.read_text("utf-8").splitlines())
    assert current(part) == {name: item for kind, name, item in rows if kind == part.__name__}


if __name__ == "__main__":
    SNAPSHOT.write_text(
        "".join(
            json.dumps([part.__name__, name, item], sort_keys=True, separators=(",", ":")) + "\n"
            for part in PARTS
            for name, item in sorted(current(part).items())
        ),
        "utf-8",
    )
