"""A catalogue with one of everything. Run as a module, it is a stdio server."""

import asyncio
import json
import os
import sys
from collections import defaultdict
from dataclasses import asdict

from mcp_endpoint import (
    Audio,
    Catalogue,
    Endpoint,
    Image,
    InternalError,
    InvalidParams,
    Limit,
    Limits,
    Prompt,
    PromptArgument,
    PromptMessage,
    Resource,
    ResourceContents,
    ResourceLink,
    ResourceNotFound,
    ResourceTemplate,
    ServerInfo,
    Text,
    Tool,
    ToolAnnotations,
    ToolError,
    ToolResult,
    serve_stdio,
)

INFO = ServerInfo("sample", "1.2.3", "A sample", "Example Ltd", "https://example.com/")
INSTRUCTIONS = "Try echo first."
ANY_OBJECT = {"type": "object"}

ROUTED_SCHEMA = {
    "type": "object",
    "properties": {
        "region": {"type": "string", "x-mcp-header": "Region"},
        "shard": {"type": "integer", "x-mcp-header": "Shard"},
        "options": {
            "type": "object",
            "properties": {"fast": {"type": "boolean", "x-mcp-header": "Fast"}},
        },
    },
}


class Gate:
    """Blocks calls of the `wait` tool, and records how they end."""

    def __init__(self):
        self.entered = asyncio.Event()
        self.opened = asyncio.Event()
        self.passed = asyncio.Event()
        self.cancelled = asyncio.Event()


async def echo(arguments, context):
    return ToolResult.json(arguments)


async def whoami(arguments, context):
    return ToolResult.json(
        {
            "revision": context.revision,
            "transport": context.transport,
            "principal": context.principal,
            "client": context.client and asdict(context.client),
            "capabilities": context.client_capabilities,
        }
    )


async def chatter(arguments, context):
    for level in ("debug", "warning", "error"):
        await context.log(level, f"a line at {level}", logger="chatter")
    for done in (1, 1, 0.5, 2):
        await context.progress(done, 2, "working")
    return ToolResult.text("said")


async def every_kind(arguments, context):
    return ToolResult(
        [
            Text("text"),
            Image(b"\x89PNG", "image/png"),
            Audio(b"RIFF", "audio/wav"),
            ResourceLink("sample://greeting", "greeting"),
            ResourceContents("sample://bytes", b"\x00\xff", "application/octet-stream"),
        ],
        {"kinds": 5},
    )


async def fail(arguments, context):
    match arguments["how"]:
        case "tool error":
            raise ToolError("the model can fix this")
        case "internal error":
            raise InternalError("the disk is full")
        case "unserialisable":
            return ToolResult.text("\ud800")
        case "stray cancellation":
            raise asyncio.CancelledError
        case "exit":
            raise SystemExit(2)
        case "grouped tool error":
            raise ExceptionGroup("outer", [ExceptionGroup("inner", [ToolError("fix this")])])
        case "late":
            await context.log("error", "about to fail")
    raise RuntimeError("a private detail")


async def recover(arguments, context):
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(fail({"how": "crash"}, context))
    except* RuntimeError:
        await context.progress(1)
    return ToolResult.text("recovered")


async def make_noise(arguments, context):
    print("noise from print", flush=True)
    os.write(1, b"noise from a library\n")
    return ToolResult.text("made")


async def read_greeting(context):
    return "Grüß dich"


async def read_bytes(context):
    return b"\x00\xff"


async def read_note(uri, context):
    match uri.removeprefix("note://"):
        case "missing":
            raise ResourceNotFound("no such note")
        case "empty":
            return []
        case "malformed":
            raise InvalidParams("that is no note's name")
        case name:
            return f"# {name}"


async def complete_name(partial, settled, context):
    return [f"{settled.get('folder', '')}{partial}{n}" for n in range(3 if partial else 101)]


async def report(arguments, context):
    return f"Report on {arguments['city']}"


async def dialogue(arguments, context):
    return [PromptMessage(Text("Listen")), PromptMessage(Audio(b"RIFF", "audio/wav"), "assistant")]


def tool(handler, **details):
    details = {"name": handler.__name__, "input_schema": ANY_OBJECT} | details
    return Tool(description=f"The {details['name']} tool", handler=handler, **details)


def gated_tools(gates):
    async def wait(arguments, context):
        gate = gates[arguments.get("gate", "main")]
        await context.progress(0)
        gate.entered.set()
        try:
            await gate.opened.wait()
        except asyncio.CancelledError:
            gate.cancelled.set()
            if not arguments.get("stubborn"):
                raise
        await context.progress(1)
        gate.passed.set()
        return ToolResult.text("passed")

    async def release(arguments, context):
        gates[arguments.get("gate", "main")].opened.set()
        return ToolResult.text("released")

    async def flood(arguments, context):
        try:
            while True:
                await context.log("error", "x" * 65536)
        finally:
            gates["main"].cancelled.set()

    kept = []

    async def keep_context(arguments, context):
        for earlier in kept:
            await earlier.progress(100)
        kept.append(context)
        return ToolResult.text("kept")

    return [tool(wait), tool(release), tool(flood), tool(keep_context)]


def catalogue(gates):
    return Catalogue(
        tools=[
            tool(
                echo,
                title="Echo",
                output_schema=ANY_OBJECT,
                annotations=ToolAnnotations(read_only=True, open_world=False),
            ),
            tool(echo, name="routed", input_schema=ROUTED_SCHEMA),
            *map(tool, (whoami, chatter, every_kind, fail, recover, make_noise)),
            *gated_tools(gates),
        ],
        resources=[
            Resource(
                uri="sample://greeting",
                name="greeting",
                title="Greeting",
                handler=read_greeting,
                mime_type="text/plain",
                aliases=["sample:///greeting"],
            ),
            Resource(uri="sample://bytes", name="bytes", handler=read_bytes),
        ],
        templates=[
            ResourceTemplate(
                uri_template="note://{name}",
                name="note",
                matches=lambda uri: uri.startswith("note://"),
                handler=read_note,
                mime_type="text/markdown",
                completions={"name": complete_name},
            )
        ],
        prompts=[
            Prompt(
                name="report",
                description="A city report",
                handler=report,
                arguments=[PromptArgument("city", "Which city", True), PromptArgument("year")],
                completions={
                    "city": ["Paris", "parma", "Tokyo"],
                    "year": [str(year) for year in range(1900, 2050)],
                },
            ),
            Prompt(name="dialogue", description="Two turns", handler=dialogue),
        ],
        explain_unknown_tool=lambda name: "hidden is switched off" if name == "hidden" else None,
    )


def named_limits(values):
    """Build limits whose setting names are their own names in capitals."""
    return Limits(**{name: Limit(value, name.upper()) for name, value in values.items()})


def endpoint(gates=None, pin=None, **limits):
    return Endpoint(
        catalogue(defaultdict(Gate) if gates is None else gates),
        INFO,
        instructions=INSTRUCTIONS,
        pin=pin,
        limits=named_limits(limits),
    )


if __name__ == "__main__":
    asyncio.run(serve_stdio(endpoint(**json.loads(sys.argv[1])), principal="local"))
