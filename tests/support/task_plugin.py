"""A plugin with one tool, whose task never finishes."""

import asyncio

from mcp_endpoint import Tool


def register(server):
    async def never_finish(arguments, context):
        await context.detach()
        await asyncio.Future()

    server.catalogue.add(
        Tool(
            name="never_finish",
            description="Runs until it is stopped.",
            input_schema={"type": "object"},
            task_support="required",
            handler=never_finish,
        )
    )
