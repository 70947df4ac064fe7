"""Tool execution: parse a model's arguments, perform the operation, and present the result."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import orjson
from pydantic.alias_generators import to_snake

from config.settings import Mode, Settings
from mcp_endpoint import (
    BadInput,
    Context,
    Image,
    Limits,
    Text,
    Tool,
    ToolAnnotations,
    ToolError,
    ToolResult,
    parse_json,
)
from mddbd.limits import request_limits
from mddbd.logs import TRACE, Trace
from mddbd.operations.arguments import Dialect, Schema, input_schema, parse_fields, validate
from mddbd.operations.base import (
    Caller,
    Database,
    Proposable,
    Request,
    RequestT,
    ResultT,
    clean_client_name,
)
from mddbd.tools.budget import force_fit, json_size, truncate_text
from mddbd.tools.confirmations import ask_user
from mddbd.tools.instances import HttpInstances
from mddbd.tools.spec import ToolSpec
from storage.auth.permissions import Principal
from storage.concurrency import INLINE_BYTES
from storage.errors import Failure, Invalid

_SNAKE_CASE = Dialect(spell=str)

_CAMEL_CASE = r"[a-z]+(?:[A-Z][a-z]+)+"
_FIELD_IN_WARNING = re.compile(rf"^{_CAMEL_CASE}(?= has no effect: )|(?<= \(){_CAMEL_CASE}(?=\)$)")
_CAMEL_CASE_OR_QUOTED = re.compile(r"""['"].*|\b[a-z]+(?:[A-Z][a-z]*)+\b""", re.S)
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

# VS Code shows the model a file's path instead of any result over 8,192 UTF-16 code units, and its
# Copilot CLI sessions do so over 8,192 bytes. It serializes the JSON again, hence the margin.
_VS_CODE_BUDGET = 8000
_VS_CODE_CLIENT = re.compile(r"^(visual studio code|code - oss|code-server|vscod)|copilot", re.I)
"""Matches the `clientInfo.name` of VS Code's builds and of Copilot."""

_MAX_NAME_LENGTH = 200
"""Bounds the memory of the cache of callers."""

_cached_input_schema = cache(input_schema)
_clean_cached = lru_cache(maxsize=64)(clean_client_name)


class ToolRunner:
    """Runs tools against the database, with the permissions and result budget of an MCP client."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        instance_of: Callable[[str], int] = lambda client_name: 0,
    ) -> None:
        """`instance_of` gives the `Caller.instance` of a client on stdio that proposes."""
        self.instance_of = instance_of
        self._http_instances = HttpInstances(has_shared_sessions=bool(settings.database_url))
        self.database = database
        self.mode = settings.mcp_mode or settings.mode
        self._write_back = settings.write_back
        self._budget = settings.mcp_max_result_bytes
        self._budget_is_default = "mcp_max_result_bytes" not in settings.model_fields_set
        self._max_items = settings.max_batch_documents
        self._limits = request_limits(settings)

    def with_budget(self, budget: int) -> "ToolRunner":
        """Return a runner for the same callers, with one result budget for every client."""
        runner = copy(self)
        runner._budget, runner._budget_is_default = budget, False
        return runner

    def caller(self, context: Context) -> Caller:
        transport = "stdio" if context.transport == "stdio" else "mcp"
        name = context.client.name[:_MAX_NAME_LENGTH] if context.client else ""
        if isinstance(principal := context.principal, Principal):
            trace = TRACE.get() or Trace("")
            client = _clean_cached(name or trace.user_agent[:_MAX_NAME_LENGTH])
            return Caller(
                transport,
                self.mode,
                principal,
                self._write_back,
                address=trace.address,
                client=client,
            )
        caller = _caller_without_auth(transport, self.mode, self._write_back, name)
        if self.mode != "propose":
            return caller
        if transport == "stdio":
            return replace(caller, instance=self.instance_of(caller.author.name))
        address = (TRACE.get() or Trace("")).address
        instance = self._http_instances.instance_of(caller.author.name, address, context.session)
        return replace(caller, instance=instance)

    def budget(self, context: Context) -> int:
        """Return the maximum size in bytes of a result for this request's client."""
        client = context.client
        if self._budget_is_default and client and _is_vs_code(client.name):
            return min(self._budget, _VS_CODE_BUDGET)
        return self._budget

    async def call(
        self, tool: ToolSpec[RequestT, ResultT], arguments: Mapping[str, Any], context: Context
    ) -> bytes:
        """Parse the arguments, perform the tool, and return its JSON. Raises `Failure`."""
        encoded, _ = await self.perform(tool, await self.parse(tool, arguments, context), context)
        return encoded

    async def parse(
        self, tool: ToolSpec[RequestT, ResultT], arguments: Mapping[str, Any], context: Context
    ) -> RequestT:
        """Validate the arguments as the operation's request. Raises `Failure`."""
        budget = self.budget(context)
        if json_size(arguments) > INLINE_BYTES:
            return await asyncio.to_thread(self._build_request, tool, arguments, budget)
        return self._build_request(tool, arguments, budget)

    async def perform(
        self, tool: ToolSpec[RequestT, ResultT], request: RequestT, context: Context
    ) -> tuple[bytes, Sequence[Image]]:
        """Perform the operation, and return JSON in the budget and any images. Raises `Failure`."""
        try:
            result = await self.database.call(tool.operation, request, self.caller(context))
        except Invalid as invalid:
            raise _snake_case_error(invalid, request) from None
        budget = self.budget(context)
        notice = {}
        if isinstance(result, Proposable) and result.message:
            notice = result.model_dump(include=set(Proposable.model_fields), exclude_none=True)
        remaining = budget - json_size(notice) if notice else budget
        presented = tool.present(request, _snake_case_warnings(result), remaining)
        if notice:
            presented = notice | presented
        encoded = orjson.dumps(presented)
        if len(encoded) > budget:
            encoded = orjson.dumps(force_fit(presented, budget))
        return encoded, tool.images(result)

    def _build_request(
        self, tool: ToolSpec[RequestT, ResultT], arguments: Mapping[str, Any], budget: int
    ) -> RequestT:
        request_type = tool.operation.request_type
        schema = _cached_input_schema(request_type, include_unlisted=True)
        coerced = _coerce(dict(arguments), schema, self._limits)
        given = parse_fields(
            request_type, coerced, _SNAKE_CASE, max_items=self._max_items, hidden=tool.hidden
        )
        for name in tool.required:
            if name not in given:
                raise Invalid(f"missing field {name}")
        given = {**tool.defaults, **given}
        if _takes_budget(request_type):
            given["content_budget"] = budget
        if given.get("fields"):
            given.setdefault("include_content", False)
        return validate(request_type, given, _SNAKE_CASE)


def build_tool(tool: ToolSpec[RequestT, ResultT], runner: ToolRunner, settings: Settings) -> Tool:
    """Build the endpoint's `Tool`, with the optional protocol features that the settings enable."""
    confirm = tool.confirm if settings.mcp_confirm_destructive else None
    runs_as_task = tool.long_running and settings.mcp_tasks

    async def handle(arguments: dict[str, Any], context: Context) -> ToolResult:
        try:
            request = await runner.parse(tool, arguments, context)
            # Nobody is asked to confirm what the operation will refuse.
            if confirm and _has_access(tool, request, caller := runner.caller(context)):
                request = await ask_user(await confirm(request, runner.database, caller), context)
            if runs_as_task:
                await context.detach()
                context.commit()  # A write cannot be cancelled once it is queued.
            encoded, images = await runner.perform(tool, request, context)
            if images:  # A client may show a model the structured content alone, so there is none.
                return ToolResult([Text(encoded.decode()), *images])
            return ToolResult.json(encoded)
        except Failure as failure:
            raise ToolError(truncate_text(str(failure), runner.budget(context))) from None

    schema = tool.schema()
    if settings.mcp_mirror_collection and "collection" in schema["properties"]:
        schema["properties"]["collection"]["x-mcp-header"] = "Collection"
    return Tool(
        name=tool.name,
        title=tool.title,
        description=tool.description,
        input_schema=schema,
        annotations=ToolAnnotations(
            read_only=not tool.operation.writes,
            destructive=tool.destructive,
            idempotent=tool.idempotent if tool.operation.writes else None,
            open_world=tool.open_world,
        ),
        task_support="optional" if runs_as_task else None,
        handler=handle,
    )


def _has_access(tool: ToolSpec[RequestT, ResultT], request: RequestT, caller: Caller) -> bool:
    try:
        tool.operation.check_access(caller, getattr(request, "collection", None))
    except Failure:
        return False
    return True


@lru_cache(maxsize=64)
def _caller_without_auth(transport: str, mode: Mode, write_back: bool, client: str) -> Caller:
    return Caller(transport, mode, None, write_back, client=clean_client_name(client))


@cache
def _takes_budget(request_type: type[Request]) -> bool:
    return "content_budget" in request_type.model_fields


@lru_cache(maxsize=64)
def _is_vs_code(client_name: str) -> bool:
    return _VS_CODE_CLIENT.search(client_name) is not None


def _snake_case_warnings(result: ResultT) -> ResultT:
    """Rewrite REST's field names in a result's warnings as the tool's argument names."""
    if not (warnings := vars(result).get("warnings")):
        return result
    rewritten = [_FIELD_IN_WARNING.sub(lambda name: to_snake(name[0]), text) for text in warnings]
    return result.model_copy(update={"warnings": rewritten})


def _snake_case_error(failure: Failure, request: Request) -> Failure:
    """Rewrite REST's field names in an error, up to its first quote, after which it is data."""

    def rewrite(match: re.Match[str]) -> str:
        name = to_snake(match[0])
        return name if name in type(request).model_fields else match[0]

    message = _CAMEL_CASE_OR_QUOTED.sub(rewrite, str(failure))
    return failure if message == str(failure) else type(failure)(message)


def _coerce(value: object, schema: Schema, limits: Limits) -> object:
    """Convert a value that a client sent as the wrong JSON type, where the intent is clear."""
    expected = schema.get("type")
    if expected == "string":
        return value
    if expected in ("object", "array") and isinstance(value, str):
        value = _decode_json_string(value, schema, limits)
    if expected == "object" and isinstance(value, dict):
        named, others = schema.get("properties", {}), schema.get("additionalProperties", {})
        return {
            name: _coerce(item, named.get(name, others), limits) for name, item in value.items()
        }
    if expected == "array" and isinstance(value, list) and "properties" in schema["items"]:
        return [_coerce(item, schema["items"], limits) for item in value]
    if expected == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    if expected == "boolean" and isinstance(value, str | int):
        return _BOOLEANS.get(str(value).lower(), value)
    return value


def _decode_json_string(text: str, schema: Schema, limits: Limits) -> object:
    """Return the object or list that the text encodes if the schema accepts it, else the text."""
    if text.lstrip()[:1] not in ("{", "["):
        return text
    with suppress(BadInput):
        decoded = parse_json(text.encode(), limits)
        is_flat = isinstance(decoded, list) and all(
            isinstance(item, str | int | float) for item in decoded
        )
        if is_flat or schema.get("items", {}).get("type") != "string":
            return decoded
    return text
