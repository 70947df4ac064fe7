"""The tools of webhooks."""

from typing import Any

from mddbd.operations.events import webhooks
from mddbd.operations.events.webhooks import ListWebhooks, WebhookList
from mddbd.tools.definition import Definition
from mddbd.tools.results import words as word_results
from mddbd.tools.results.budget import Json, fit_page


def _page(request: ListWebhooks, result: WebhookList, budget: int) -> Json:
    every = word_results.whole(request, result, budget)["webhooks"]
    return fit_page(lambda some: {"webhooks": some}, every, request.offset, budget)


EVENT_DEFINITIONS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="register_webhook",
        description="Have each later change to documents posted to a URL, with the document.",
        operation=webhooks.register_webhook,
        present=word_results.whole,
        toolset="events",
        idempotent=False,
        open_world=True,
    ),
    Definition(
        name="list_webhooks",
        description="List your webhooks, each with its state and last error.",
        operation=webhooks.list_webhooks,
        present=_page,
        toolset="events",
    ),
    Definition(
        name="delete_webhook",
        description="Delete a webhook, and drop what it has yet to deliver.",
        operation=webhooks.delete_webhook,
        present=word_results.whole,
        toolset="events",
        destructive=True,
    ),
)
