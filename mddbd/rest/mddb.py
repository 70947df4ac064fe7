"""Translation of the requests that only programs written for MDDB send."""

from typing import Annotated, Any

from aiohttp import web
from pydantic import Field

from config.settings import Settings
from mddbd.http.production import unmet_requirements
from mddbd.limits import request_limits
from mddbd.operations.audit import AuditEventList, ListAuditEvents
from mddbd.operations.base import FieldMark, Result
from mddbd.operations.documents.aggregates import (
    AggregateDocuments,
    AggregationResult,
    FacetRequest,
)
from mddbd.operations.passages import FacetValue
from mddbd.rest.parsing import json_reader, read_optional_body
from mddbd.rest.route import ENABLED_ROUTES, RouteCall, object_response
from storage.errors import Invalid

_FACET_KEY = web.RequestKey[str]("facet_key")


class AggregateBody(AggregateDocuments):
    """An aggregation, with the fields of MDDB's data source for Grafana."""

    key: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="In place of `facets`: one meta field, which is counted in `values`."
    )
    top_n: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, ge=1, description="The same as `maxFacetSize`."
    )


class AggregateResponse(AggregationResult):
    key: str | None
    values: list[FacetValue] | None


class UnmetRequirement(Result):
    env_var: str
    want: str
    reason: str


class ComplianceStatus(Result):
    production: bool
    compliant: bool
    missing: list[UnmetRequirement]
    missing_count: int


def describe_compliance(call: RouteCall[Any]) -> ComplianceStatus:
    """List the requirements of MDDB_PRODUCTION that this process does not meet."""
    missing = [
        UnmetRequirement(env_var=item.variable, want=item.wanted, reason=item.reason)
        for item in unmet_requirements(call.settings)
    ]
    return ComplianceStatus(
        production=call.settings.production,
        compliant=not missing,
        missing=missing,
        missing_count=len(missing),
    )


async def read_aggregation(http: web.Request, settings: Settings) -> AggregateDocuments:
    read = json_reader(AggregateBody, request_limits(settings), accepts_query=False)
    fields = dict(await read(http, settings))
    if key := fields.pop("key"):
        if fields["facets"]:
            raise Invalid("give either key or facets")
        http[_FACET_KEY], fields["facets"] = key, [FacetRequest(field=key)]
    fields["max_facet_size"] = fields.pop("top_n") or fields["max_facet_size"]
    return AggregateDocuments.model_construct(**fields)


async def aggregation_response(
    result: AggregationResult, call: RouteCall[AggregateDocuments]
) -> web.Response:
    if (key := call.http.get(_FACET_KEY)) and result.facets:
        result = AggregateResponse(**dict(result), key=key, values=result.facets[key])
    return await object_response(result, call)


async def read_audit_query(http: web.Request, settings: Settings) -> ListAuditEvents:
    """Read a query, with an action such as `write./v1/add` replaced by that path's operations."""
    query = await read_optional_body(ListAuditEvents, http, settings)
    operations = [
        route.operation.name
        for route in http.app[ENABLED_ROUTES]
        if route.operation.writes and query.action == f"write.{route.path}"
    ]
    return query.model_copy(update={"action": ",".join(operations)}) if operations else query


async def audit_response(result: AuditEventList, call: RouteCall[ListAuditEvents]) -> web.Response:
    """Respond with each write that came over REST named by its path, as in `write./v1/add`."""
    paths = {f"write.{route.operation.name}": route.path for route in call.http.app[ENABLED_ROUTES]}
    for event in result.events:
        if event.transport == "rest" and event.action in paths:
            event.action = f"write.{paths[event.action]}"
    return await object_response(result, call)
