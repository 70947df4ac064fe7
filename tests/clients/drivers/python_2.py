import asyncio
import json
import sys

from mcp import Client, StdioServerParameters


async def drive(job):
    server = job["url"] if "url" in job else StdioServerParameters(**job["stdio"])
    async with Client(server, mode=job["mode"]) as client:
        return {
            "revision": client.protocol_version,
            "tools": [tool.name for tool in (await client.list_tools()).tools],
            "found": (await client.call_tool(**job["call"])).structured_content,
            "text": (await client.read_resource(job["uri"])).contents[0].text,
        }


def main():
    try:
        report = asyncio.run(drive(json.loads(sys.argv[1])))
    except* Exception as group:
        error = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        report = {"error": str(error)}
    print(json.dumps(report))
