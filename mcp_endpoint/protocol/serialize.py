"""The JSON form of a catalogue and of what its handlers return, in a given revision."""

import base64
from typing import assert_never

from mcp_endpoint.api.catalogue import Catalogue
from mcp_endpoint.api.entries import Prompt, Resource, ResourceTemplate, Tool, ToolAnnotations
from mcp_endpoint.api.types import (
    Audio,
    Content,
    Image,
    PromptMessage,
    ResourceContents,
    ResourceLink,
    ServerInfo,
    Text,
    ToolResult,
)
from mcp_endpoint.protocol.jsonrpc import JsonObject
from mcp_endpoint.versions import TASKS_EXTENSION, Revision


def server_info(info: ServerInfo, revision: Revision) -> JsonObject:
    shape: JsonObject = {"name": info.name, "version": info.version}
    if revision.has("server details"):
        shape |= present(
            description=info.description,
            vendor=info.vendor,
            homepage=info.homepage,
            websiteUrl=info.homepage,
        )
    return shape


def capabilities(catalogue: Catalogue, revision: Revision, *, lists_tasks: bool) -> JsonObject:
    changing = catalogue.changing_lists
    shape = present(
        tools={"listChanged": "tools" in changing},
        resources={"subscribe": catalogue.has_topics, "listChanged": "resources" in changing},
        prompts={"listChanged": "prompts" in changing},
        logging={},
        completions={} if revision.has("completions") else None,
    )
    if catalogue.has_tasks and revision.era.tasks.server_decides:
        shape["extensions"] = {TASKS_EXTENSION: {}}
    elif catalogue.has_tasks and revision.has("tasks"):
        shape["tasks"] = present(
            list={} if lists_tasks else None, cancel={}, requests={"tools": {"call": {}}}
        )
    return shape


def tool(tool: Tool, revision: Revision) -> JsonObject:
    hints = tool.annotations if revision.has("tool annotations") else None
    client_decides = revision.has("tasks") and not revision.era.tasks.server_decides
    task_support = tool.task_support if client_decides else None
    return present(
        **_heading(tool, revision),
        inputSchema=tool.input_schema,
        outputSchema=tool.output_schema if revision.has("structured output") else None,
        annotations=hints and _annotations(hints),
        execution=task_support and {"taskSupport": task_support},
    )


def resource(resource: Resource, revision: Revision) -> JsonObject:
    return present(uri=resource.uri, **_heading(resource, revision), mimeType=resource.mime_type)


def template(template: ResourceTemplate, revision: Revision) -> JsonObject:
    return present(
        uriTemplate=template.uri_template,
        **_heading(template, revision),
        mimeType=template.mime_type,
    )


def prompt(prompt: Prompt, revision: Revision) -> JsonObject:
    arguments = [
        present(name=each.name, description=each.description, required=each.required)
        for each in prompt.arguments
    ]
    return present(**_heading(prompt, revision), arguments=arguments)


def tool_result(result: ToolResult, revision: Revision) -> JsonObject:
    shape: JsonObject = {"content": [content(block, revision) for block in result.content]}
    if result.structured is not None and revision.has("structured output"):
        shape["structuredContent"] = result.structured
    if result.is_error:
        shape["isError"] = True
    return shape


def prompt_message(message: PromptMessage, revision: Revision) -> JsonObject:
    return {"role": message.role, "content": content(message.content, revision)}


def resource_contents(contents: ResourceContents) -> JsonObject:
    if isinstance(contents.data, str):
        return present(uri=contents.uri, mimeType=contents.mime_type, text=contents.data)
    return present(uri=contents.uri, mimeType=contents.mime_type, blob=_base64(contents.data))


def content(block: Content, revision: Revision) -> JsonObject:
    """A kind of content that the revision lacks becomes text, so that the gap shows."""
    match block:
        case Text():
            return _text(block.text)
        case Image():
            return {"type": "image", "data": _base64(block.data), "mimeType": block.mime_type}
        case Audio():
            if not revision.has("audio"):
                return _text(f"[{block.mime_type} left out: MCP {revision.name} has no audio]")
            return {"type": "audio", "data": _base64(block.data), "mimeType": block.mime_type}
        case ResourceLink():
            if not revision.has("resource links"):
                return _text(f"{block.name}: {block.uri}")
            return present(
                type="resource_link",
                uri=block.uri,
                name=block.name,
                description=block.description,
                mimeType=block.mime_type,
            )
        case ResourceContents():
            return {"type": "resource", "resource": resource_contents(block)}
        case _:
            assert_never(block)


def present(**members: object) -> JsonObject:
    """An object of the members that are not `None`."""
    return {name: value for name, value in members.items() if value is not None}


def _heading(entry: Tool | Resource | ResourceTemplate | Prompt, revision: Revision) -> JsonObject:
    title = entry.title if revision.has("titles") else None
    return {"name": entry.name, "title": title, "description": entry.description}


def _annotations(hints: ToolAnnotations) -> JsonObject:
    return present(
        readOnlyHint=hints.read_only,
        destructiveHint=hints.destructive,
        idempotentHint=hints.idempotent,
        openWorldHint=hints.open_world,
    )


def _text(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
