"""The toolset `events`: webhooks."""

from typing import Any

from mddbd.operations.events import webhooks
from mddbd.tools import losses
from mddbd.tools.definition import Definition
from mddbd.tools.results import plain

TOOLS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="register_webhook",
        description="Have each later change to documents posted to a URL, with the document.",
        operation=webhooks.register_webhook,
        present=plain.whole,
        idempotent=False,
        open_world=True,
    ),
    Definition(
        name="list_webhooks",
        description="List your webhooks, each with its state and last error.",
        operation=webhooks.list_webhooks,
        present=plain.paged("webhooks"),
    ),
    Definition(
        name="delete_webhook",
        description="Delete a webhook, and drop what it has yet to deliver.",
        operation=webhooks.delete_webhook,
        present=plain.whole,
        destructive=True,
        loss=losses.of_a_webhook,
    ),
)
