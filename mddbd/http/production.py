"""The requirements that `MDDB_PRODUCTION` places on the other settings."""

from typing import NamedTuple

from config.settings import Settings
from mddbd.http.auth import MIN_SECRET_BYTES


class Requirement(NamedTuple):
    variable: str
    wanted: str
    reason: str
    """What can go wrong while it is not met."""
    is_met: bool


def unmet_requirements(settings: Settings) -> list[Requirement]:
    secret = settings.auth_jwt_secret.get_secret_value() if settings.auth_jwt_secret else ""
    ports = [(settings.http_enabled, settings.http_addr), (settings.mcp_enabled, settings.mcp_addr)]
    uses_tcp = any(is_enabled and not address.socket_path for is_enabled, address in ports)
    requirements = [
        Requirement(
            "MDDB_AUTH_ENABLED", "true", "anyone can read and write", settings.auth_enabled
        ),
        Requirement(
            "MDDB_AUTH_JWT_SECRET",
            f"{MIN_SECRET_BYTES} bytes or more",
            "a short secret can be guessed",
            len(secret) >= MIN_SECRET_BYTES,
        ),
        Requirement(
            "MDDB_TLS_ENABLED",
            "true, or MDDB_TLS_INSECURE_OK behind a proxy that does TLS",
            "credentials are sent in plain text",
            settings.tls_enabled or settings.tls_insecure_ok or not uses_tcp,
        ),
        Requirement(
            "MDDB_RATE_LIMIT_ENABLED",
            "true",
            "one client can flood the REST port",
            settings.rate_limit_enabled or not settings.http_enabled,
        ),
        Requirement(
            "MDDB_MCP_RATE_LIMIT_ENABLED",
            "true",
            "one client can flood the MCP port",
            settings.mcp_rate_limit_enabled or not settings.mcp_enabled,
        ),
        Requirement(
            "MDDB_CORS_ORIGINS",
            "without `*`",
            "any website can call the API",
            "*" not in settings.cors_origins,
        ),
    ]
    return [requirement for requirement in requirements if not requirement.is_met]
