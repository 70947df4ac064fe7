"""The OpenAPI document is valid, and describes what the routes really accept and return."""

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator

from mddbd.operations.base import Access, EmptyRequest, OperationContext, Result, operation
from mddbd.rest.openapi import build_openapi_document
from mddbd.rest.route import JSON, Route
from mddbd.rest.routes import ROUTES
from tests.support.access_databases import (
    SETTINGS,
    clone_database,
    for_every_route,
)
from tests.support.samples import sample, send


@pytest.fixture(scope="module")
def full_api():
    return build_openapi_document(ROUTES, requires_auth=True)


def validate(value, schema, api):
    Draft202012Validator(schema | {"components": api["components"]}).validate(value)


def test_the_document_is_valid(full_api):
    OpenAPIV31SpecValidator(full_api).validate()


def test_schema_names_hold_no_python_paths(full_api):
    assert all(name.isalnum() for name in full_api["components"]["schemas"])


def test_two_schemas_of_one_name_are_refused():
    class DocumentView(Result):
        other: int

    @operation(Access.READ)
    async def clash(request: EmptyRequest, context: OperationContext) -> DocumentView:
        """Return a result whose class name another operation uses too."""

    with pytest.raises(TypeError, match="DocumentView"):
        build_openapi_document([*ROUTES, Route("GET", "/v1/clash", clash)], requires_auth=True)


async def test_with_authentication_off_only_the_enabled_routes_are_described(client):
    api = await client.ok("openapi.json")
    assert "/v1/add" in api["paths"]
    assert "/v1/auth/login" not in api["paths"]
    assert api["security"] == []


def test_fields_have_their_names_and_locations(full_api):
    paths, schemas = full_api["paths"], full_api["components"]["schemas"]
    links = {parameter["name"]: parameter for parameter in paths["/v1/links"]["get"]["parameters"]}
    assert (links["collection"]["in"], links["collection"]["required"]) == ("query", True)
    group = paths["/v1/auth/groups/{name}"]["put"]
    assert [(parameter["name"], parameter["in"]) for parameter in group["parameters"]] == [
        ("name", "path")
    ]
    assert "name" not in group["requestBody"]["content"][JSON]["schema"]["properties"]
    assert "contentMd" in schemas["AddDocument"]["properties"]
    assert "contentBudget" not in str(schemas)
    assert paths["/v1/auth/login"]["post"]["security"] == []
    assert full_api["security"] == [{"bearer": []}, {"key": []}]


@for_every_route
async def test_a_routes_request_and_response_match_their_schemas(
    route, full_api, access_databases, start, tmp_path
):
    client = await start(path=await clone_database(access_databases.full, tmp_path), **SETTINGS)
    admin, sent = client.using(access_databases.keys["admin"]), []
    real_send = admin.send

    async def recording(method, url, body=None, **options):
        sent.append(body)
        return await real_send(method, url, body, **options)

    admin.send = recording
    response = await send(admin, route, sample(route.operation, access_databases.own_values))
    described = full_api["paths"][route.path][route.method.lower()]
    if request_content := described.get("requestBody", {}).get("content", {}).get(JSON):
        validate(sent[-1], request_content["schema"], full_api)
    if response.status == 204:
        assert (response.body, described["responses"]["204"]["content"]) == (b"", {})
        return
    media_type = response.headers["Content-Type"].partition(";")[0]
    response_content = described["responses"][str(response.status)]["content"][media_type]
    if media_type == JSON:
        validate(response.json, response_content["schema"], full_api)


async def test_an_error_matches_its_schema(client, full_api):
    response = await client.rest("get", {"collection": "notes", "key": "absent.md"})
    described = full_api["components"]["responses"][str(response.status)]
    validate(response.json, described["content"][JSON]["schema"], full_api)
    assert f"`{response.json['code']}`" in described["description"]
