"""The toolset `events`: webhooks."""

from typing import Any

from mddbd.operations import webhooks
from mddbd.tools import budget, confirmations
from mddbd.tools.spec import ToolSpec

TOOLS: tuple[ToolSpec[Any, Any], ...] = (
    ToolSpec(
        name="register_webhook",
        description="Have each later change to documents posted to a URL, with the document.",
        operation=webhooks.register_webhook,
        present=budget.whole,
        idempotent=False,
        open_world=True,
    ),
    ToolSpec(
        name="list_webhooks",
        description="List your webhooks, each with its state and last error.",
        operation=webhooks.list_webhooks,
        present=budget.paged("webhooks"),
    ),
    ToolSpec(
        name="delete_webhook",
        description="Delete a webhook, and drop what it has yet to deliver.",
        operation=webhooks.delete_webhook,
        present=budget.whole,
        destructive=True,
        loss=confirmations.of_a_webhook,
    ),
)
