"""Comparing a guest process's settings with the owner's, which are the ones in force."""

from collections.abc import Callable, Mapping
from typing import Any

from config.settings import Settings, is_secret, owner_settings, variable_name
from storage.errors import Unavailable

_Values = Mapping[str, Any]


def _sends_text(owner: _Values, feature: str) -> bool:
    return owner[f"{feature}_provider"] not in ("none", "local")


_IS_UNSAFE: Mapping[str, Callable[[_Values, Any], bool]] = {
    "deleted_retention": lambda owner, wanted: owner["deleted_retention"] < wanted,
    "change_retention": lambda owner, wanted: owner["change_retention"] < wanted,
    "audit_enabled": lambda owner, wanted: bool(wanted) and owner["audit_enabled"] is False,
    "audit_retention_days": lambda owner, wanted: owner["audit_retention_days"] < wanted,
    "outbound_allow_private": lambda owner, wanted: not wanted,
    "outbound_allowlist": lambda owner, wanted: not {*owner["outbound_allowlist"]} <= {*wanted},
    "webhook_delivery": lambda owner, wanted: not wanted,
    "embedding_provider": lambda owner, wanted: _sends_text(owner, "embedding"),
    "embedding_api_url": lambda owner, wanted: _sends_text(owner, "embedding"),
    "rerank_provider": lambda owner, wanted: _sends_text(owner, "rerank"),
    "rerank_api_url": lambda owner, wanted: _sends_text(owner, "rerank"),
}
"""By setting, whether the owner's value erases or sends out data that the guest's would not."""


def check_against_owner(settings: Settings, owner: _Values) -> list[str]:
    """Return a warning for each setting that the owner overrides. Raise if one is a safeguard."""
    warnings = []
    for name, wanted in owner_settings(settings).items():
        if name not in settings.model_fields_set or owner.get(name, wanted) == wanted:
            continue
        here, there = ("set", "another value") if is_secret(name) else (wanted, owner[name])
        message = (
            f"{variable_name(name)} is {here} here, but the process that has "
            f"{settings.database_name} open decides it, and has {there}"
        )
        if name in _IS_UNSAFE and _IS_UNSAFE[name](owner, wanted):
            raise Unavailable(f"{message}: restart that process with this value, or unset it here")
        warnings.append(message)
    return warnings
