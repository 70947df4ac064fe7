"""Tools that register, list and delete webhooks."""

from mddbd.operations import webhooks
from mddbd.operations.base import Caller, Database
from mddbd.tools.confirmations import Confirmation
from mddbd.tools.presenters import paged_presenter, present_whole, shorten
from mddbd.tools.spec import ToolSpec

REGISTER_WEBHOOK = ToolSpec(
    name="register_webhook",
    title="Register a webhook",
    description="Register a URL to which each later change is posted, with the document.",
    operation=webhooks.register_webhook,
    present=present_whole,
    idempotent=False,
    open_world=True,
)

LIST_WEBHOOKS = ToolSpec(
    name="list_webhooks",
    title="List webhooks",
    description="List your webhooks, each with its state and last error.",
    operation=webhooks.list_webhooks,
    present=paged_presenter("webhooks"),
)


async def _confirm_delete_webhook(
    request: webhooks.DeleteWebhook, database: Database, caller: Caller
) -> Confirmation[webhooks.DeleteWebhook]:
    listing = await database.call(webhooks.list_webhooks, webhooks.ListWebhooks(), caller)
    for webhook in listing.webhooks:
        if webhook.id == request.id:
            question = (
                f"Permanently erase the webhook to {shorten(webhook.url)}? Its pending "
                "deliveries will never be sent."
            )
            return Confirmation(question, 0, request)
    return Confirmation(None, 0, request)


DELETE_WEBHOOK = ToolSpec(
    name="delete_webhook",
    title="Delete a webhook",
    description="Delete a webhook, and drop its pending deliveries.",
    operation=webhooks.delete_webhook,
    present=present_whole,
    destructive=True,
    confirm=_confirm_delete_webhook,
)
