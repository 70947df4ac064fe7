"""A plugin with the tools, resources and prompts that the conformance scenarios call by name."""

import asyncio
import base64
import io
import json
import re
import wave

from mcp_endpoint import (
    Audio,
    Elicit,
    Image,
    InternalError,
    ListRoots,
    Prompt,
    PromptArgument,
    PromptMessage,
    Resource,
    ResourceContents,
    ResourceTemplate,
    Sample,
    Text,
    Tool,
    ToolError,
    ToolResult,
)

TOOLS = []
PROMPTS = []


def register(server):
    catalogue = server.catalogue
    catalogue.may_change("tools", "prompts")
    for entry in (*TOOLS, *PROMPTS, *RESOURCES, *switches(server)):
        catalogue.add(entry)


def form(**types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    return {"type": "object", "properties": properties, "required": list(types)}


def as_tool(name, handler, schema=None, task_support=None):
    """Wrap a handler as a tool. The handler may return plain text."""

    async def handle(arguments, context):
        result = await handler(arguments, context)
        return ToolResult.text(result) if isinstance(result, str) else result

    return Tool(
        name=name,
        description=f"The fixture {name}",
        input_schema=schema or {"type": "object", "properties": {}},
        handler=handle,
        task_support=task_support,
    )


def tool(*names, **details):
    def add(handler):
        TOOLS.extend(as_tool(name, handler, **details) for name in names)
        return handler

    return add


def prompt(name, *arguments, **details):
    def add(handler):
        required = [
            PromptArgument(argument, f"The {argument}", required=True) for argument in arguments
        ]
        description = f"The fixture {name}"
        PROMPTS.append(
            Prompt(
                name=name, description=description, handler=handler, arguments=required, **details
            )
        )
        return handler

    return add


# Content

PIXEL = Image(
    base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
    ),
    "image/png",
)


@tool("test_simple_text")
async def simple_text(arguments, context):
    return "This is a simple text response for testing."


@tool("test_image_content")
async def image(arguments, context):
    return ToolResult([PIXEL])


@tool("test_audio_content")
async def audio(arguments, context):
    recording = io.BytesIO()
    with wave.open(recording, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 8)
    return ToolResult([Audio(recording.getvalue(), "audio/wav")])


@tool("test_embedded_resource")
async def embedded_resource(arguments, context):
    text = "This is an embedded resource content."
    return ToolResult([ResourceContents("test://embedded-resource", text, "text/plain")])


@tool("test_multiple_content_types")
async def mixed_content(arguments, context):
    data = json.dumps({"test": "data", "value": 123})
    embedded = ResourceContents("test://mixed-content-resource", data, "application/json")
    return ToolResult([Text("Multiple content types test:"), PIXEL, embedded])


@tool("test_error_handling")
async def tool_error(arguments, context):
    raise ToolError("This tool intentionally returns an error for testing")


# Streams


@tool("test_tool_with_logging", "test_logging_tool")
async def logs(arguments, context):
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await context.log("info", line)
        await asyncio.sleep(0.05)
    return "Logged three lines"


@tool("test_tool_with_progress")
async def progress(arguments, context):
    for done in (0, 50, 100):
        await context.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Reported three steps"


@tool("test_reconnection")
async def reconnection(arguments, context):
    await context.release_connection()
    await asyncio.sleep(0.1)
    return "Answered on another connection"


def switches(server):
    """Tools that change a list on every replica, by adding or removing an entry."""
    catalogue = server.catalogue

    def switch(name, entry, registry):
        async def apply_change(keys):
            if keys and ("on" in keys) != (entry.name in registry):
                (catalogue.add if "on" in keys else catalogue.remove)(entry)

        async def toggle(arguments, context):
            key = "off" if entry.name in registry else "on"
            await server.call("add_document", context, collection=name, key=key, content_md="")
            return "Changed"

        server.follow(name, apply_change)
        return as_tool(name, toggle)

    toggled_prompt = Prompt(name="passing", description="Comes and goes", handler=simple_prompt)
    return [
        switch("test_trigger_tool_change", as_tool("passing", simple_text), catalogue.tools),
        switch("test_trigger_prompt_change", toggled_prompt, catalogue.prompts),
    ]


# Schemas

CONTACT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {
            "$anchor": "addressDef",
            "type": "object",
            "properties": form(street="string", city="string")["properties"],
        }
    },
    "properties": {
        **form(name="string", phone="string", email="string")["properties"],
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
ROUTED = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}


@tool("json_schema_2020_12_tool", schema=CONTACT)
@tool("routed", schema=ROUTED)
async def echo(arguments, context):
    return ToolResult.json(arguments)


# Input requests

NAME = Elicit("What is your name?", form(name="string"))
GREETING = Sample("Generate a greeting", max_tokens=50)


def titled(*titles):
    return [{"const": f"value{n}", "title": title} for n, title in enumerate(titles, 1)]


OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
ENUMS = {
    "untitledSingle": OPTIONS,
    "titledSingle": {"type": "string", "oneOf": titled("First", "Second", "Third")},
    "legacyEnum": {
        "type": "string",
        "enum": ["opt1", "opt2", "opt3"],
        "enumNames": ["Option One", "Option Two", "Option Three"],
    },
    "untitledMulti": {"type": "array", "items": OPTIONS},
    "titledMulti": {"type": "array", "items": {"anyOf": titled("First", "Second", "Third")}},
}
DEFAULTS = {
    "name": {"type": "string", "default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}


async def elicit_form(context, properties):
    elicited = await context.elicit("form", "Check these", form() | {"properties": properties})
    return (
        f"Elicitation completed: action={elicited.action}, content={json.dumps(elicited.content)}"
    )


@tool("test_elicitation_sep1034_defaults")
async def defaults(arguments, context):
    return await elicit_form(context, DEFAULTS)


@tool("test_elicitation_sep1330_enums")
async def enums(arguments, context):
    return await elicit_form(context, ENUMS)


@tool("test_elicitation", schema=form(message="string"))
async def account(arguments, context):
    schema = form(username="string", email="string")
    return f"User response: {await context.elicit('account', arguments['message'], schema)}"


@tool("test_sampling", schema=form(prompt="string"))
async def relay_prompt(arguments, context):
    reply = await context.sample("reply", arguments["prompt"], max_tokens=100)
    return f"LLM response: {reply.text}"


@tool("test_input_required_result_elicitation", "test_streaming_elicitation")
async def greet_user(arguments, context):
    elicited = await context.elicit("user_name", NAME.message, NAME.schema)
    return f"Hello, {elicited.content.get('name')}!"


@tool("test_input_required_result_sampling", "test_missing_capability")
async def capital(arguments, context):
    question = "What is the capital of France?"
    return (await context.sample("capital_question", question, max_tokens=100)).text


@tool("test_input_required_result_list_roots")
async def roots(arguments, context):
    return "Roots: " + ", ".join(root.uri for root in await context.list_roots("client_roots"))


@tool("test_input_required_result_request_state", "test_input_required_result_tampered_state")
async def confirm(arguments, context):
    elicited = await context.elicit("confirm", "Please confirm", form(ok="boolean"))
    return f"state-ok: {elicited.action}"


@tool("test_input_required_result_multiple_inputs")
async def three_kinds(arguments, context):
    questions = {"user_name": NAME, "greeting": GREETING, "client_roots": ListRoots()}
    return str(await context.ask(questions))


@tool("test_input_required_result_multi_round")
async def two_rounds(arguments, context):
    name = await context.elicit("step1", "Step 1: What is your name?", NAME.schema)
    color = await context.elicit(
        "step2", "Step 2: What is your favorite color?", form(color="string")
    )
    return f"{name.content.get('name')} likes {color.content.get('color')}"


@tool("test_input_required_result_capabilities")
async def whatever_is_declared(arguments, context):
    questions = {"user_name": NAME} if context.can_elicit else {}
    if context.can_sample:
        questions["greeting"] = GREETING
    return str(await context.ask(questions))


# Tasks


@tool("greet", schema=form(name="string"))
async def greet(arguments, context):
    return f"Hello, {arguments.get('name')}!"


@tool("slow_compute", schema=form(seconds="number"), task_support="optional")
async def slow_compute(arguments, context):
    await context.detach()
    await asyncio.sleep(arguments.get("seconds", 0))
    return "Computed"


@tool("failing_job", task_support="required")
async def failing_job(arguments, context):
    await context.detach()
    await asyncio.sleep(1)
    raise ToolError("The job failed, as it always does")


@tool("protocol_error_job", task_support="optional")
async def protocol_error_job(arguments, context):
    await context.detach()
    raise InternalError("The job broke down, as it always does")


@tool("confirm_delete", schema=form(filename="string"), task_support="optional")
async def confirm_delete(arguments, context):
    await context.detach()
    message = f"Delete {arguments.get('filename')}?"
    elicited = await context.elicit("confirm", message, form(confirm="boolean"))
    return "Deleted" if elicited.content.get("confirm") else "Kept"


@tool("multi_input", task_support="optional")
async def multi_input(arguments, context):
    await context.detach()
    return str(await context.ask({"name": NAME, "sure": Elicit("Sure?", form(confirm="boolean"))}))


@tool("test_tool_with_task", task_support="required")
async def ask_then_detach(arguments, context):
    greeting = await greet_user(arguments, context)
    await context.detach()
    return greeting


# Prompts


@prompt("test_simple_prompt")
async def simple_prompt(arguments, context):
    return "This is a simple prompt for testing."


@prompt("test_prompt_with_arguments", "arg1", "arg2", completions={"arg1": ["paris", "park"]})
async def prompt_with_arguments(arguments, context):
    return "Prompt with arguments: arg1='{arg1}', arg2='{arg2}'".format_map(arguments)


@prompt("test_prompt_with_embedded_resource", "resourceUri")
async def prompt_with_resource(arguments, context):
    text = "Embedded resource content for testing."
    return [
        PromptMessage(ResourceContents(arguments["resourceUri"], text, "text/plain")),
        PromptMessage(Text("Please process the embedded resource above.")),
    ]


@prompt("test_prompt_with_image")
async def prompt_with_image(arguments, context):
    return [PromptMessage(PIXEL), PromptMessage(Text("Please analyze the image above."))]


@prompt("test_input_required_result_prompt")
async def prompt_that_asks(arguments, context):
    message = "What context should the prompt use?"
    elicited = await context.elicit("user_context", message, form(context="string"))
    return f"Use this context: {elicited.content.get('context')}"


# Resources

TEMPLATED = re.compile(r"test://template/([^/]+)/data")


def fixed(name, data, mime_type, **details):
    async def read(context):
        return data

    return Resource(
        uri=f"test://{name}",
        name=name,
        description=f"The fixture {name}",
        mime_type=mime_type,
        handler=read,
        **details,
    )


async def read_templated(uri, context):
    name = TEMPLATED.fullmatch(uri)[1]
    return json.dumps({"id": name, "templateTest": True, "data": f"Data for ID: {name}"})


RESOURCES = [
    fixed("static-text", "This is the content of the static text resource.", "text/plain"),
    fixed("static-binary", PIXEL.data, "image/png"),
    fixed("watched-resource", "Watched", "text/plain", topic="watched"),
    ResourceTemplate(
        uri_template="test://template/{id}/data",
        name="templated",
        mime_type="application/json",
        matches=lambda uri: TEMPLATED.fullmatch(uri) is not None,
        handler=read_templated,
    ),
]
