"""Serialization of catalogue entries and handler results, for a given protocol version."""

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


def serialize_server_info(info: ServerInfo, revision: Revision) -> JsonObject:
    members: JsonObject = {"name": info.name, "version": info.version}
    if revision.has("server details"):
        members |= omit_none(
            description=info.description,
            vendor=info.vendor,
            homepage=info.homepage,
            websiteUrl=info.homepage,
        )
    return members


def serialize_capabilities(
    catalogue: Catalogue, revision: Revision, *, lists_tasks: bool
) -> JsonObject:
    changing = catalogue.changing_lists
    members = omit_none(
        tools={"listChanged": "tools" in changing},
        resources={"subscribe": catalogue.has_topics, "listChanged": "resources" in changing},
        prompts={"listChanged": "prompts" in changing},
        logging={},
        completions={} if revision.has("completions") else None,
    )
    if catalogue.has_tasks and revision.era.tasks.server_decides:
        members["extensions"] = {TASKS_EXTENSION: {}}
    elif catalogue.has_tasks and revision.has("tasks"):
        members["tasks"] = omit_none(
            list={} if lists_tasks else None, cancel={}, requests={"tools": {"call": {}}}
        )
    return members


def serialize_tool(tool: Tool, revision: Revision) -> JsonObject:
    hints = tool.annotations if revision.has("tool annotations") else None
    client_decides = revision.has("tasks") and not revision.era.tasks.server_decides
    task_support = tool.task_support if client_decides else None
    return omit_none(
        **_common_fields(tool, revision),
        inputSchema=tool.input_schema,
        outputSchema=tool.output_schema if revision.has("structured output") else None,
        annotations=hints and _serialize_annotations(hints),
        execution=task_support and {"taskSupport": task_support},
    )


def serialize_resource(resource: Resource, revision: Revision) -> JsonObject:
    return omit_none(
        uri=resource.uri, **_common_fields(resource, revision), mimeType=resource.mime_type
    )


def serialize_template(template: ResourceTemplate, revision: Revision) -> JsonObject:
    return omit_none(
        uriTemplate=template.uri_template,
        **_common_fields(template, revision),
        mimeType=template.mime_type,
    )


def serialize_prompt(prompt: Prompt, revision: Revision) -> JsonObject:
    arguments = [
        omit_none(name=argument.name, description=argument.description, required=argument.required)
        for argument in prompt.arguments
    ]
    return omit_none(**_common_fields(prompt, revision), arguments=arguments)


def serialize_tool_result(result: ToolResult, revision: Revision) -> JsonObject:
    members: JsonObject = {
        "content": [_serialize_content(block, revision) for block in result.content]
    }
    if result.structured is not None and revision.has("structured output"):
        members["structuredContent"] = result.structured
    if result.is_error:
        members["isError"] = True
    return members


def serialize_prompt_message(message: PromptMessage, revision: Revision) -> JsonObject:
    return {"role": message.role, "content": _serialize_content(message.content, revision)}


def serialize_resource_contents(contents: ResourceContents) -> JsonObject:
    if isinstance(contents.data, str):
        return omit_none(uri=contents.uri, mimeType=contents.mime_type, text=contents.data)
    return omit_none(uri=contents.uri, mimeType=contents.mime_type, blob=_base64(contents.data))


def _serialize_content(block: Content, revision: Revision) -> JsonObject:
    """Serialize a content block. A type that the revision lacks becomes text, so the gap shows."""
    match block:
        case Text():
            return _text_block(block.text)
        case Image():
            return {"type": "image", "data": _base64(block.data), "mimeType": block.mime_type}
        case Audio():
            if not revision.has("audio"):
                return _text_block(
                    f"[{block.mime_type} left out: MCP {revision.name} has no audio]"
                )
            return {"type": "audio", "data": _base64(block.data), "mimeType": block.mime_type}
        case ResourceLink():
            if not revision.has("resource links"):
                return _text_block(f"{block.name}: {block.uri}")
            return omit_none(
                type="resource_link",
                uri=block.uri,
                name=block.name,
                description=block.description,
                mimeType=block.mime_type,
            )
        case ResourceContents():
            return {"type": "resource", "resource": serialize_resource_contents(block)}
        case _:
            assert_never(block)


def omit_none(**members: object) -> JsonObject:
    """Build a JSON object from the members that are not `None`."""
    return {name: value for name, value in members.items() if value is not None}


def _common_fields(
    entry: Tool | Resource | ResourceTemplate | Prompt, revision: Revision
) -> JsonObject:
    title = entry.title if revision.has("titles") else None
    return {"name": entry.name, "title": title, "description": entry.description}


def _serialize_annotations(hints: ToolAnnotations) -> JsonObject:
    return omit_none(
        readOnlyHint=hints.read_only,
        destructiveHint=hints.destructive,
        idempotentHint=hints.idempotent,
        openWorldHint=hints.open_world,
    )


def _text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
