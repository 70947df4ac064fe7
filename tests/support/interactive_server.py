"""The sample catalogue plus input requests, tasks and subscriptions. Also a stdio server."""

import asyncio
import json
import sys
from collections import defaultdict
from dataclasses import asdict, replace

from mcp_endpoint import (
    Elicit,
    Endpoint,
    Image,
    ListRoots,
    Prompt,
    PromptMessage,
    Resource,
    Sample,
    Text,
    ToolResult,
    Unanswered,
    serve_stdio,
)
from tests.support import sample_server
from tests.support.sample_server import tool

FORM = {"type": "object", "properties": {"name": {"type": "string"}}}


async def elicit_name(context, key):
    answer = await context.elicit(key, f"What is the {key}?", FORM)
    return answer.content["name"] if answer.accepted else answer.action


async def greet(arguments, context):
    greeting = arguments.pop("greeting", "Hello")
    try:
        return ToolResult.text(f"{greeting}, {await elicit_name(context, 'name')}")
    except Unanswered as error:
        return ToolResult.text(error.message)
    except LookupError:
        return ToolResult.text("no name")


async def interview(arguments, context):
    names = [await elicit_name(context, key) for key in arguments["keys"]]
    return ToolResult.text(" ".join(names))


async def careless(arguments, context):
    """Asks from a task group, and swallows every exception."""
    try:
        async with asyncio.TaskGroup() as group:
            asking = group.create_task(elicit_name(context, "name"))
    except Exception:
        return ToolResult.text("swallowed")
    return ToolResult.text(asking.result())


async def survey(arguments, context):
    messages = [PromptMessage(Text("Describe")), PromptMessage(Image(b"\x89PNG", "image/png"))]
    answers = await context.ask(
        {
            "who": Elicit("Who?", FORM),
            "what": Sample(messages, max_tokens=9, system_prompt="Be brief", temperature=0.5),
            "where": ListRoots(),
        }
    )
    roots = [asdict(root) for root in answers["where"]]
    return ToolResult.json(
        {"who": answers["who"].content, "what": answers["what"].text, "where": roots}
    )


async def abilities(arguments, context):
    return ToolResult.json(
        {"can": [context.can_elicit, context.can_sample, context.can_list_roots]}
    )


async def ask_in_prompt(arguments, context):
    return await elicit_name(context, "name")


async def ask_in_resource(context):
    return await elicit_name(context, "name")


async def ask_in_completion(partial, settled, context):
    return [await elicit_name(context, "name")]


async def topic_of_note(uri, context):
    name = uri.removeprefix("note://").partition("?")[0]
    return None if name == "secret" and context.principal != "owner" else name


def task_tools(catalogue, gates):
    async def job(arguments, context):
        """Run the given steps. A step is one of the names below, or a call of another tool."""
        result = ToolResult.text("done")
        for step in arguments["steps"]:
            match step:
                case "detach":
                    result = ToolResult.text(f"detached: {await context.detach()}")
                case "report":
                    await context.log("error", "reporting")
                    await context.progress(1, 2, "half-way")
                case "release":
                    await context.release_connection()
                case "commit":
                    context.commit()
                case "hold":
                    await hold(gates["main"])
                case {"name": name, "arguments": passed}:
                    result = await catalogue.tools[name].handler(passed, context)
        return result

    async def publish(arguments, context):
        catalogue.publish(arguments["topic"])
        return ToolResult.text("published")

    return [
        tool(job, task_support="optional"),
        tool(job, name="long_job", task_support="required"),
        tool(job, name="plain_job"),
        tool(publish),
    ]


async def hold(gate):
    gate.entered.set()
    try:
        await gate.opened.wait()
    except asyncio.CancelledError:
        gate.cancelled.set()
        raise
    gate.passed.set()


def catalogue(gates):
    catalogue = sample_server.catalogue(gates)
    notes = catalogue.templates["note://{name}"]
    catalogue.remove(notes)
    for entry in (
        *map(tool, (greet, interview, careless, survey, abilities)),
        *task_tools(catalogue, gates),
        replace(notes, topic_of=topic_of_note),
        Resource(uri="sample://asking", name="asking", handler=ask_in_resource, topic="asking"),
        Prompt(
            name="asking",
            description="Asks",
            handler=ask_in_prompt,
            completions={"name": ask_in_completion},
        ),
    ):
        catalogue.add(entry)
    catalogue.may_change("tools", "resources")
    return catalogue


def endpoint(gates, *, pin=None, state_key=None, task_store=None, owner_of=repr, **limits):
    return Endpoint(
        catalogue(gates),
        sample_server.INFO,
        pin=pin,
        limits=sample_server.named_limits(limits),
        state_key=state_key,
        task_store=task_store,
        owner_of=owner_of,
    )


async def main(options):
    async with endpoint(defaultdict(sample_server.Gate), **options) as served:
        await serve_stdio(served)


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
