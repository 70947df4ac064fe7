"""What each method does. Every one is written once, for all the revisions that have it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from mcp_endpoint.errors import InvalidParams, MethodNotFound, ResourceNotFound, ToolError, quote
from mcp_endpoint.handlers.catalogue import Catalogue, EntryT, Shelf
from mcp_endpoint.handlers.content import PromptMessage, ResourceContents, Text, ToolResult
from mcp_endpoint.handlers.context import Context
from mcp_endpoint.handlers.entries import Completions, Prompt, Resource, ResourceData, Tool
from mcp_endpoint.limits import Limits
from mcp_endpoint.methods.listing import Lister
from mcp_endpoint.methods.subscriptions import Subscriptions
from mcp_endpoint.protocol import params, shapes
from mcp_endpoint.protocol.invocation import Invocation, Method
from mcp_endpoint.protocol.messages import JsonObject, encode
from mcp_endpoint.revisions import Revision, ServedRevisions, negotiate
from mcp_endpoint.server_info import ServerInfo
from mcp_endpoint.tasks.detaching import DetachableCall, may_become_task
from mcp_endpoint.tasks.methods import TaskMethods, may_list_tasks
from mcp_endpoint.tasks.registry import Tasks

SERVER_INFO = "io.modelcontextprotocol/serverInfo"

_MAX_COMPLETIONS = 100
_MAX_CAPABILITIES_BYTES = 16 * 1024  # A session holds them for as long as it lives.


class Methods:
    def __init__(
        self,
        catalogue: Catalogue,
        info: ServerInfo,
        *,
        instructions: str | None,
        served: ServedRevisions,
        tasks: Tasks,
        subscriptions: Subscriptions,
        limits: Limits,
    ) -> None:
        def lister(
            member: str, shelf: Shelf[EntryT], shape: Callable[[EntryT, Revision], JsonObject]
        ) -> Method:
            return Lister(member, shelf, shape, catalogue, limits.page_entries.value)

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
            "tools/list": lister("tools", catalogue.tools, shapes.tool),
            "prompts/list": lister("prompts", catalogue.prompts, shapes.prompt),
            "resources/list": lister("resources", catalogue.resources, shapes.resource),
            "resources/templates/list": lister(
                "resourceTemplates", catalogue.templates, shapes.template
            ),
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read_resource,
            "completion/complete": self._complete,
            **TaskMethods(tasks, limits).by_name,
        }

    def find(self, name: str, revision: Revision) -> Method:
        """Raises `MethodNotFound`, naming the replacement of a method that was removed."""
        era, catalogue = revision.era, self._catalogue
        if (
            name in era.methods
            or (name in era.subscription_methods and catalogue.has_topics)
            or (name in era.tasks.methods and catalogue.has_tasks and revision.has("tasks"))
        ):
            return self._by_name[name]
        if advice := era.replacements.get(name):
            raise MethodNotFound(f"{name} was removed in MCP {revision.name}: {advice}")
        raise MethodNotFound(f"Method not found: {quote(name)}")

    def _capabilities(self, revision: Revision, context: Context) -> JsonObject:
        return shapes.capabilities(self._catalogue, revision, lists_tasks=may_list_tasks(context))

    async def _discover(self, call: Invocation) -> JsonObject:
        return {
            "supportedVersions": self._served.supported,
            "capabilities": self._capabilities(call.revision, call.context),
            **self._instructions,
            "_meta": {SERVER_INFO: shapes.server_info(self._info, call.revision)},
        }

    async def _initialize(self, call: Invocation) -> JsonObject:
        client = params.client_info(call.params, "clientInfo")
        capabilities = params.optional_object(call.params, "capabilities")
        if len(encode(capabilities)) > _MAX_CAPABILITIES_BYTES:
            raise InvalidParams(f'"capabilities" is larger than {_MAX_CAPABILITIES_BYTES:,} bytes')
        revision = negotiate(call.params.get("protocolVersion"))
        session = call.channel.session
        session.revision, session.client, session.capabilities = revision, client, capabilities
        self._subscriptions.follow_lists(call)
        return {
            "protocolVersion": revision.name,
            "capabilities": self._capabilities(revision, call.context),
            "serverInfo": shapes.server_info(self._info, revision),
            **self._instructions,
        }

    async def _call_tool(self, call: Invocation) -> JsonObject:
        name = params.required_text(call.params, "name")
        tool = self._catalogue.tools.find(name)
        if tool is None:
            raise InvalidParams(
                self._catalogue.explain_unknown_tool(name)
                or f"unknown tool {quote(name)}: tools/list names the tools"
            )
        arguments = params.optional_object(call.params, "arguments")
        if self._catalogue.has_tasks and may_become_task(tool, call):
            work = partial(_run_tool, tool, arguments, call.revision)
            return await DetachableCall(call, self._tasks, work).outcome()
        return await _run_tool(tool, arguments, call.revision, call.context)

    async def _get_prompt(self, call: Invocation) -> JsonObject:
        prompt = self._prompt_named(params.required_text(call.params, "name"))
        arguments = params.text_arguments(call.params)
        for argument in prompt.arguments:
            if argument.required and argument.name not in arguments:
                raise InvalidParams(f"the prompt {prompt.name!r} needs {argument.name!r}")
        messages = await prompt.handler(arguments, call.context)
        if isinstance(messages, str):
            messages = [PromptMessage(Text(messages))]
        return {
            "description": prompt.description,
            "messages": [shapes.prompt_message(each, call.revision) for each in messages],
        }

    async def _read_resource(self, call: Invocation) -> JsonObject:
        uri = params.required_text(call.params, "uri")
        try:
            contents = await self._contents_of(uri, call.context)
            if not contents:
                raise ResourceNotFound(f"Resource not found: {quote(uri)}")
        except ResourceNotFound as error:
            raise ResourceNotFound(error.message, {**(error.data or {}), "uri": uri}) from None
        return {"contents": [shapes.resource_contents(each) for each in contents]}

    async def _contents_of(self, uri: str, context: Context) -> Sequence[ResourceContents]:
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
        completions = self._completions_of(params.required_object(call.params, "ref"))
        argument = params.required_object(call.params, "argument")
        source = completions.get(params.required_text(argument, "name"), ())
        typed = params.required_text(argument, "value")
        settled = params.text_arguments(params.optional_object(call.params, "context"))
        if callable(source):
            matches = await source(typed, settled, call.context)
        else:
            prefix = typed.casefold()
            matches = [value for value in source if value.casefold().startswith(prefix)]
        has_more = len(matches) > _MAX_COMPLETIONS
        completion: JsonObject = {"values": list(matches[:_MAX_COMPLETIONS]), "hasMore": has_more}
        if not (has_more and callable(source)):  # A function may stop looking once it has enough.
            completion["total"] = len(matches)
        return {"completion": completion}

    def _completions_of(self, reference: JsonObject) -> Completions:
        match reference.get("type"):
            case "ref/prompt":
                return self._prompt_named(params.required_text(reference, "name")).completions
            case "ref/resource":
                uri = params.required_text(reference, "uri")
                source = self._catalogue.templates.find(uri) or self._catalogue.source_of(uri)
                if source is None:
                    raise InvalidParams(
                        f"unknown resource template {quote(uri)}: "
                        "resources/templates/list names the templates"
                    )
                return {} if isinstance(source, Resource) else source.completions
            case _:
                raise InvalidParams('the "type" of "ref" must be ref/prompt or ref/resource')

    def _prompt_named(self, name: str) -> Prompt:
        if name not in self._catalogue.prompts:
            raise InvalidParams(f"unknown prompt {quote(name)}: prompts/list names the prompts")
        return self._catalogue.prompts[name]


async def _run_tool(
    tool: Tool, arguments: JsonObject, revision: Revision, context: Context
) -> JsonObject:
    try:
        result = await tool.handler(arguments, context)
    except* ToolError as errors:  # A task group wraps them.
        result = ToolResult.text(_first_message(errors), is_error=True)
    except* SystemExit as exits:  # From a task, asyncio would let it stop the whole server.
        raise RuntimeError("a tool's handler tried to exit") from exits
    return shapes.tool_result(result, revision)


def _first_message(error: BaseException) -> str:
    return _first_message(error.exceptions[0]) if isinstance(error, ExceptionGroup) else str(error)


async def _ping(call: Invocation) -> JsonObject:
    return {}


async def _set_log_level(call: Invocation) -> JsonObject:
    session, level = call.channel.session, params.log_level(call.params, "level")
    if session.amend:
        await session.amend("log level", level)
    session.log_level = level
    return {}
