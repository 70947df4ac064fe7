import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from mddbd.operations.base import Access, EmptyRequest, OperationContext, Result, operation
from mddbd.rest.openapi import document
from mddbd.rest.route import JSON, Route
from mddbd.rest.routes import ROUTES
from tests.support.access_databases import (
    SETTINGS,
    each_route,
    laid,
)
from tests.support.samples import lay_backup, sample, send


@pytest.fixture(scope="module")
def whole():
    return document(ROUTES, requires_auth=True)


def check(value, schema, api):
    Draft202012Validator(schema | {"components": api["components"]}).validate(value)


def test_the_document_is_valid(whole):
    OpenAPIV31SpecValidator(whole).validate()


def test_schema_names_hold_no_python_paths(whole):
    assert all(name.isalnum() for name in whole["components"]["schemas"])


def test_two_schemas_of_one_name_are_refused():
    class Hits(Result):
        other: int

    @operation(Access.READ)
    async def clash(request: EmptyRequest, scope: OperationContext) -> Hits:
        """Has the result's name of another operation."""

    with pytest.raises(TypeError, match="Hits"):
        document([*ROUTES, Route("GET", "/v1/clash", clash)], requires_auth=True)


async def test_an_open_port_describes_only_what_it_serves(client):
    api = await client.ok("openapi.json")
    assert "/v1/add" in api["paths"]
    assert "/v1/auth/login" not in api["paths"]
    assert api["security"] == []


def test_fields_have_their_names_and_places(whole):
    paths, schemas = whole["paths"], whole["components"]["schemas"]
    links = {each["name"]: each for each in paths["/v1/links"]["get"]["parameters"]}
    assert (links["collection"]["in"], links["collection"]["required"]) == ("query", True)
    group = paths["/v1/auth/groups/{name}"]["put"]
    assert [(each["name"], each["in"]) for each in group["parameters"]] == [("name", "path")]
    assert "name" not in group["requestBody"]["content"][JSON]["schema"]["properties"]
    assert "contentMd" in schemas["AddDocument"]["properties"]
    assert "contentBudget" not in str(schemas)
    assert paths["/v1/auth/login"]["post"]["security"] == []
    assert whole["security"] == [{"bearer": []}, {"key": []}]


@each_route
async def test_what_a_route_takes_and_gives_is_as_described(route, whole, worlds, start, tmp_path):
    client = await start(path=await laid(worlds.full, tmp_path), **SETTINGS)
    lay_backup(worlds.full, tmp_path)
    admin, sent = client.using(worlds.keys["admin"]), []
    real_send = admin.send

    async def recording(method, url, body=None, **options):
        sent.append(body)
        return await real_send(method, url, body, **options)

    admin.send = recording
    answer = await send(admin, route, sample(route.operation, worlds.own_values))
    described = whole["paths"][route.path][route.method.lower()]
    if taken := described.get("requestBody", {}).get("content", {}).get(JSON):
        check(sent[-1], taken["schema"], whole)
    if answer.status == 204:
        assert (answer.body, described["responses"]["204"]["content"]) == (b"", {})
        return
    media_type = answer.headers["Content-Type"].partition(";")[0]
    given = described["responses"][str(answer.status)]["content"][media_type]
    if media_type == JSON:
        check(answer.json, given["schema"], whole)


async def test_an_error_is_as_described(client, whole):
    answer = await client.rest("get", {"collection": "notes", "key": "absent.md"})
    described = whole["components"]["responses"][str(answer.status)]
    check(answer.json, described["content"][JSON]["schema"], whole)
    assert f"`{answer.json['code']}`" in described["description"]
