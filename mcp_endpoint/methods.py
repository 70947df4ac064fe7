"""The MCP methods. Each is implemented once, for all the protocol versions that have it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Generic

import orjson

from mcp_endpoint.api.catalogue import Catalogue, EntryT, Registry
from mcp_endpoint.api.context import Context
from mcp_endpoint.api.entries import Completions, Prompt, Resource, ResourceData, Tool
from mcp_endpoint.api.types import PromptMessage, ResourceContents, ServerInfo, Text, ToolResult
from mcp_endpoint.errors import InvalidParams, MethodNotFound, ResourceNotFound, ToolError, quote
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol import jsonrpc
from mcp_endpoint.protocol.jsonrpc import JsonObject, encode
from mcp_endpoint.protocol.serialize import (
    serialize_capabilities,
    serialize_prompt,
    serialize_prompt_message,
    serialize_resource,
    serialize_resource_contents,
    serialize_server_info,
    serialize_template,
    serialize_tool,
    serialize_tool_result,
)
from mcp_endpoint.protocol.session import Invocation, Method
from mcp_endpoint.subscriptions import Subscriptions
from mcp_endpoint.tasks.methods import DetachableCall, TaskMethods, may_become_task, may_list_tasks
from mcp_endpoint.tasks.registry import TaskRegistry
from mcp_endpoint.versions import Revision, ServedRevisions, negotiate

SERVER_INFO = "io.modelcontextprotocol/serverInfo"

_MAX_COMPLETIONS = 100
_MAX_CURSOR_DIGITS = 18
_MAX_CAPABILITIES_BYTES = 16 * 1024  # A session holds them for as long as it lives.


class MethodTable:
    """The dispatch table from JSON-RPC method names to their implementations."""

    def __init__(
        self,
        catalogue: Catalogue,
        info: ServerInfo,
        *,
        instructions: str | None,
        served: ServedRevisions,
        tasks: TaskRegistry,
        subscriptions: Subscriptions,
        limits: Limits,
    ) -> None:
        def list_method(
            member: str,
            registry: Registry[EntryT],
            serializer: Callable[[EntryT, Revision], JsonObject],
        ) -> Method:
            return ListMethod(member, registry, serializer, catalogue, limits.page_entries.value)

        self._catalogue = catalogue
        self._info = info
        self._instructions = {"instructions": instructions} if instructions else {}
        self._served = served
        self._tasks = tasks
        self._subscriptions = subscriptions
        self._by_name: Mapping[str, Method] = {
            "server/discover": self._discover,
            "initialize": self._initialize,
            "ping": _ping,
            "logging/setLevel": _set_log_level,
            "subscriptions/listen": subscriptions.listen,
            "resources/subscribe": subscriptions.subscribe,
            "resources/unsubscribe": subscriptions.unsubscribe,
            "tools/list": list_method("tools", catalogue.tools, serialize_tool),
            "prompts/list": list_method("prompts", catalogue.prompts, serialize_prompt),
            "resources/list": list_method("resources", catalogue.resources, serialize_resource),
            "resources/templates/list": list_method(
                "resourceTemplates", catalogue.templates, serialize_template
            ),
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read_resource,
            "completion/complete": self._complete,
            **TaskMethods(tasks, limits).by_name,
        }

    def find(self, name: str, revision: Revision) -> Method:
        """Return a method, or raise `MethodNotFound` with a hint if the revision removed it."""
        era, catalogue = revision.era, self._catalogue
        if (
            name in era.methods
            or (name in era.subscription_methods and catalogue.has_topics)
            or (name in era.tasks.methods and catalogue.has_tasks and revision.has("tasks"))
        ):
            return self._by_name[name]
        if hint := era.removed_method_hints.get(name):
            raise MethodNotFound(f"{name} was removed in MCP {revision.name}: {hint}")
        raise MethodNotFound(f"Method not found: {quote(name)}")

    def _capabilities(self, revision: Revision, context: Context) -> JsonObject:
        return serialize_capabilities(
            self._catalogue, revision, lists_tasks=may_list_tasks(context)
        )

    async def _discover(self, call: Invocation) -> JsonObject:
        return {
            "supportedVersions": self._served.supported,
            "capabilities": self._capabilities(call.revision, call.context),
            **self._instructions,
            "_meta": {SERVER_INFO: serialize_server_info(self._info, call.revision)},
        }

    async def _initialize(self, call: Invocation) -> JsonObject:
        client = jsonrpc.parse_client_info(call.params, "clientInfo")
        capabilities = jsonrpc.optional_object(call.params, "capabilities")
        if len(encode(capabilities)) > _MAX_CAPABILITIES_BYTES:
            raise InvalidParams(f'"capabilities" is larger than {_MAX_CAPABILITIES_BYTES:,} bytes')
        revision = negotiate(call.params.get("protocolVersion"))
        session = call.channel.session
        session.revision, session.client, session.capabilities = revision, client, capabilities
        self._subscriptions.subscribe_to_lists(call)
        return {
            "protocolVersion": revision.name,
            "capabilities": self._capabilities(revision, call.context),
            "serverInfo": serialize_server_info(self._info, revision),
            **self._instructions,
        }

    async def _call_tool(self, call: Invocation) -> JsonObject:
        name = jsonrpc.required_string(call.params, "name")
        tool = self._catalogue.tools.find(name)
        if tool is None:
            raise InvalidParams(
                self._catalogue.explain_unknown_tool(name)
                or f"unknown tool {quote(name)}: tools/list names the tools"
            )
        arguments = jsonrpc.optional_object(call.params, "arguments")
        if self._catalogue.has_tasks and may_become_task(tool, call):
            work = partial(_run_tool, tool, arguments, call.revision)
            return await DetachableCall(call, self._tasks, work).wait_for_result()
        return await _run_tool(tool, arguments, call.revision, call.context)

    async def _get_prompt(self, call: Invocation) -> JsonObject:
        prompt = self._get_prompt_entry(jsonrpc.required_string(call.params, "name"))
        arguments = jsonrpc.string_arguments(call.params)
        for argument in prompt.arguments:
            if argument.required and argument.name not in arguments:
                raise InvalidParams(f"the prompt {prompt.name!r} needs {argument.name!r}")
        messages = await prompt.handler(arguments, call.context)
        if isinstance(messages, str):
            messages = [PromptMessage(Text(messages))]
        return {
            "description": prompt.description,
            "messages": [serialize_prompt_message(message, call.revision) for message in messages],
        }

    async def _read_resource(self, call: Invocation) -> JsonObject:
        uri = jsonrpc.required_string(call.params, "uri")
        try:
            contents = await self._read_contents(uri, call.context)
            if not contents:
                raise ResourceNotFound(f"Resource not found: {quote(uri)}")
        except ResourceNotFound as error:
            raise ResourceNotFound(error.message, {**(error.data or {}), "uri": uri}) from None
        return {"contents": [serialize_resource_contents(item) for item in contents]}

    async def _read_contents(self, uri: str, context: Context) -> Sequence[ResourceContents]:
        source = self._catalogue.source_of(uri)
        data: ResourceData
        if source is None:
            return ()
        if isinstance(source, Resource):
            data = await source.handler(context)
        else:
            data = await source.handler(uri, context)
        if isinstance(data, str | bytes):
            return [ResourceContents(uri, data, source.mime_type)]
        return data

    async def _complete(self, call: Invocation) -> JsonObject:
        completions = self._find_completions(jsonrpc.required_object(call.params, "ref"))
        argument = jsonrpc.required_object(call.params, "argument")
        source = completions.get(jsonrpc.required_string(argument, "name"), ())
        partial_value = jsonrpc.required_string(argument, "value")
        resolved = jsonrpc.string_arguments(jsonrpc.optional_object(call.params, "context"))
        if callable(source):
            matches = await source(partial_value, resolved, call.context)
        else:
            prefix = partial_value.casefold()
            matches = [value for value in source if value.casefold().startswith(prefix)]
        has_more = len(matches) > _MAX_COMPLETIONS
        completion: JsonObject = {"values": list(matches[:_MAX_COMPLETIONS]), "hasMore": has_more}
        if not (has_more and callable(source)):  # A function may stop looking once it has enough.
            completion["total"] = len(matches)
        return {"completion": completion}

    def _find_completions(self, reference: JsonObject) -> Completions:
        match reference.get("type"):
            case "ref/prompt":
                return self._get_prompt_entry(
                    jsonrpc.required_string(reference, "name")
                ).completions
            case "ref/resource":
                uri = jsonrpc.required_string(reference, "uri")
                source = self._catalogue.templates.find(uri) or self._catalogue.source_of(uri)
                if source is None:
                    raise InvalidParams(
                        f"unknown resource template {quote(uri)}: "
                        "resources/templates/list names the templates"
                    )
                return {} if isinstance(source, Resource) else source.completions
            case _:
                raise InvalidParams('the "type" of "ref" must be ref/prompt or ref/resource')

    def _get_prompt_entry(self, name: str) -> Prompt:
        if name not in self._catalogue.prompts:
            raise InvalidParams(f"unknown prompt {quote(name)}: prompts/list names the prompts")
        return self._catalogue.prompts[name]


class ListMethod(Generic[EntryT]):
    """A list method with cursor-based (keyset) pagination.

    A cursor identifies the last entry sent, so a change to the list never skips or repeats another
    entry. The unfiltered first page is cached per revision.
    """

    def __init__(
        self,
        member: str,
        registry: Registry[EntryT],
        serializer: Callable[[EntryT, Revision], JsonObject],
        catalogue: Catalogue,
        page_size: int,
    ) -> None:
        self._member = member
        self._registry = registry
        self._serializer = serializer
        self._catalogue = catalogue
        self._page_size = page_size
        self._first_pages: dict[Revision, tuple[int, JsonObject]] = {}

    async def __call__(self, call: Invocation) -> JsonObject:
        cursor = call.params.get("cursor")
        position = 0 if cursor in (None, "") else self._parse_cursor(cursor)
        era = call.revision.era
        hints: JsonObject = {}
        if audience := self._catalogue.audience:
            entries = self._registry.added_after(position)
            principal = call.context.principal
            shown = ((added, entry) for added, entry in entries if audience.lists(entry, principal))
            page, hints = self._build_page(shown, call.revision), dict(era.filtered_list_hints)
        elif position:
            page = self._build_page(self._registry.added_after(position), call.revision)
        else:
            page = self._first_page(call.revision)
        may_change = self._registry.list_name in self._catalogue.changing_lists
        return {**page, **hints, **(era.changing_list_hints if may_change else {})}

    def _first_page(self, revision: Revision) -> JsonObject:
        version, page = self._first_pages.get(revision, (None, {}))
        if version != self._registry.version:
            page = self._build_page(self._registry.added_after(0), revision)
            self._first_pages[revision] = (self._registry.version, page)
        return page

    def _build_page(
        self, remaining: Iterator[tuple[int, EntryT]], revision: Revision
    ) -> JsonObject:
        entries = list(islice(remaining, self._page_size))
        serialized = [self._serializer(entry, revision) for _, entry in entries]
        page: JsonObject = {self._member: orjson.Fragment(encode(serialized))}
        if next(remaining, None):
            page["nextCursor"] = f"{self._member}-{entries[-1][0]}"
        return page

    def _parse_cursor(self, cursor: object) -> int:
        member, _, digits = cursor.partition("-") if isinstance(cursor, str) else ("", "", "")
        is_number = digits.isdecimal() and len(digits) <= _MAX_CURSOR_DIGITS
        if member != self._member or not is_number or int(digits) > self._registry.version:
            raise InvalidParams("unknown cursor: start again without one, and follow nextCursor")
        return int(digits)


async def _run_tool(
    tool: Tool, arguments: JsonObject, revision: Revision, context: Context
) -> JsonObject:
    try:
        result = await tool.handler(arguments, context)
    except* ToolError as errors:  # A task group wraps them.
        result = ToolResult.text(_first_message(errors), is_error=True)
    except* SystemExit as exits:  # Raised in an asyncio task, it would stop the server.
        raise RuntimeError("a tool's handler tried to exit") from exits
    return serialize_tool_result(result, revision)


def _first_message(error: BaseException) -> str:
    return _first_message(error.exceptions[0]) if isinstance(error, ExceptionGroup) else str(error)


async def _ping(call: Invocation) -> JsonObject:
    return {}


async def _set_log_level(call: Invocation) -> JsonObject:
    session, level = call.channel.session, jsonrpc.parse_log_level(call.params, "level")
    if session.store_update:
        await session.store_update("log level", level)
    session.log_level = level
    return {}
