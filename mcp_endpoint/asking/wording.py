"""Questions as the requests that a client gets, and its results as answers."""

import base64
from collections.abc import Sequence
from typing import Any

from mcp_endpoint.errors import InvalidParams
from mcp_endpoint.handlers.content import Audio, Image, PromptMessage, Text
from mcp_endpoint.handlers.questions import (
    Elicit,
    Elicited,
    ListRoots,
    Question,
    Root,
    Sample,
    Sampled,
)
from mcp_endpoint.protocol import params, shapes
from mcp_endpoint.protocol.messages import JsonObject
from mcp_endpoint.revisions import Revision


def request_for(question: Question[Any], revision: Revision) -> JsonObject:
    """The `method` and the `params`."""
    match question:
        case Elicit():
            form = {"message": question.message, "requestedSchema": question.schema}
            return {"method": "elicitation/create", "params": form}
        case Sample():
            return {"method": "sampling/createMessage", "params": _sampling(question, revision)}
        case ListRoots():
            return {"method": "roots/list", "params": {}}
        case _:
            raise TypeError(f"{question!r} is not an Elicit, a Sample or a ListRoots")


def read_answer(question: Question[Any], result: object) -> object:
    """Raises `InvalidParams` if the result does not answer that kind of question."""
    if not isinstance(result, dict):
        raise InvalidParams("an answer must be an object")
    match question.capability:
        case "elicitation":
            return _elicited(result)
        case "sampling":
            return _sampled(result)
        case "roots":
            return _roots(result)


def _sampling(question: Sample, revision: Revision) -> JsonObject:
    prompt = question.prompt
    messages = [PromptMessage(Text(prompt))] if isinstance(prompt, str) else prompt
    if not all(isinstance(each.content, Text | Image | Audio) for each in messages):
        raise TypeError("a model is sent only text, images and audio")
    return shapes.present(
        messages=[shapes.prompt_message(each, revision) for each in messages],
        maxTokens=question.max_tokens,
        systemPrompt=question.system_prompt,
        temperature=question.temperature,
        stopSequences=question.stop_sequences,
    )


def _elicited(result: JsonObject) -> Elicited:
    action = result.get("action")
    if action == "accept":
        return Elicited("accept", params.optional_object(result, "content"))
    if action in ("decline", "cancel"):
        return Elicited(action, {})
    raise InvalidParams('the "action" of an answer must be accept, decline or cancel')


def _sampled(result: JsonObject) -> Sampled:
    content = result.get("content")
    blocks = content if isinstance(content, list) else [content]
    return Sampled(
        [_block(each) for each in blocks],
        params.required_text(result, "model"),
        params.optional_text(result, "stopReason"),
    )


def _block(block: object) -> Text | Image | Audio:
    match block:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
            return Image(_decoded(data), mime_type)
        case {"type": "audio", "data": str(data), "mimeType": str(mime_type)}:
            return Audio(_decoded(data), mime_type)
        case _:
            raise InvalidParams('the "content" of an answer must be text, an image or audio')


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise InvalidParams('the "data" of an answer must be Base64') from None


def _roots(result: JsonObject) -> Sequence[Root]:
    roots = result.get("roots")
    if not isinstance(roots, list) or not all(isinstance(each, dict) for each in roots):
        raise InvalidParams('the "roots" of an answer must be a list of objects')
    return [
        Root(params.required_text(each, "uri"), params.optional_text(each, "name"))
        for each in roots
    ]
