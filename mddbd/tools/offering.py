"""A definition as a tool of the endpoint, with as much of the protocol as the settings turn on."""

from typing import Any

from config.settings import Settings
from mcp_endpoint import Context, Tool, ToolAnnotations, ToolError, ToolResult
from mddbd.operations.operation import RequestT, ResultT
from mddbd.tools.calling import Gateway
from mddbd.tools.definition import Definition
from mddbd.tools.losses import Loss
from mddbd.tools.results.budget import cut_text
from storage.errors import Failure

_CONFIRMATION = {
    "type": "object",
    "properties": {"confirm": {"type": "boolean", "title": "Go ahead"}},
    "required": ["confirm"],
}


def tool_for(tool: Definition[RequestT, ResultT], gateway: Gateway, settings: Settings) -> Tool:
    describe_loss = tool.loss if settings.mcp_confirm_destructive else None
    runs_as_task = tool.is_long and settings.mcp_tasks

    async def handle(arguments: dict[str, Any], context: Context) -> ToolResult:
        try:
            request = await gateway.read(tool, arguments, context)
            if describe_loss:
                caller = gateway.caller(context)
                # Nobody is asked to agree to what would then be refused.
                tool.operation.permit(caller, getattr(request, "collection", None))
                loss = await describe_loss(request, gateway.database, caller)
                request = await _confirmed(loss, context)
            if runs_as_task:
                await context.detach()
                context.commit()  # A write cannot be called back once it is queued.
            return ToolResult.json(await gateway.perform(tool, request, context))
        except Failure as failure:
            raise ToolError(cut_text(str(failure), gateway.budget(context))) from None

    schema = tool.schema()
    if settings.mcp_mirror_collection and "collection" in schema["properties"]:
        schema["properties"]["collection"]["x-mcp-header"] = "Collection"
    return Tool(
        name=tool.name,
        description=tool.description,
        input_schema=schema,
        annotations=ToolAnnotations(
            read_only=not tool.operation.writes,
            destructive=tool.destructive,
            idempotent=tool.idempotent,
            open_world=tool.open_world,
        ),
        task_support="optional" if runs_as_task else None,
        handler=handle,
    )


async def _confirmed(loss: Loss[RequestT], context: Context) -> RequestT:
    """A client that cannot ask its user is refused by `elicit`, and so erases nothing."""
    if loss.question is not None:
        # The key names the revision, so a yes never counts for what was written after it.
        answer = await context.elicit(f"erase-{loss.revision}", loss.question, _CONFIRMATION)
        if not (answer.accepted and answer.content.get("confirm") is True):
            raise ToolError("the user did not confirm, so nothing was erased")
    return loss.request
