"""Step-up authorization: telling a client that a tool needs a wider scope than its token has."""

from dataclasses import replace

from aiohttp import web

from config.settings import Settings
from mcp_endpoint import Catalogue, Tool
from mddbd.http.auth import get_principal, insufficient_scope
from storage.auth.permissions import UNSCOPED_GRANT, Rights

_WIDEST_RIGHTS = Rights.from_grants([UNSCOPED_GRANT])


def challenge_for_scope(
    catalogue: Catalogue, settings: Settings, request: web.Request, tool: Tool
) -> web.Response | None:
    """Return a 403 challenge if the token's scope rules out a tool that the widest one allows.

    Any other refusal, such as that of a collection, is a tool error, which the model can read.
    """
    principal, audience = get_principal(request), catalogue.audience
    if principal is None or principal.scope in ("", "write") or audience is None:
        return None
    if audience.lists(tool, principal):
        return None
    if not audience.lists(tool, replace(principal, rights=_WIDEST_RIGHTS)):
        return None
    reason = (
        f"insufficient scope: {tool.name} needs more than {principal.scope}, so authorize again"
    )
    return insufficient_scope(request, settings, reason)
