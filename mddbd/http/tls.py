"""The server's TLS context, with optional client certificates (mutual TLS)."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from config.settings import Settings, variable_name
from config.sources import BadSettings

_FILE_SETTINGS = ("tls_cert", "tls_key", "tls_client_ca")


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Build the TLS context, or return None if TLS is off.

    A missing or invalid file raises `BadSettings`: a port must never fall back to plain text.
    """
    if not settings.tls_enabled:
        configured = [
            variable_name(setting) for setting in _FILE_SETTINGS if getattr(settings, setting)
        ]
        if configured and "tls_enabled" not in settings.model_fields_set:
            raise BadSettings(f"{configured[0]} has no effect unless MDDB_TLS_ENABLED is true")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate, key = _readable_path(settings, "tls_cert"), _readable_path(settings, "tls_key")
    # The certificate is loaded alone first, because OpenSSL does not say which of a pair is bad.
    with _as_bad_setting("tls_cert", certificate, "holds no certificate in PEM"):
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(certificate)
    with _as_bad_setting(
        "tls_key", key, f"is not the key of {certificate}, in PEM with no passphrase"
    ):
        context.load_cert_chain(certificate, key, password=_no_passphrase)
    if settings.tls_client_ca or "tls_client_auth" in settings.model_fields_set:
        authorities = _readable_path(settings, "tls_client_ca")
        with _as_bad_setting("tls_client_ca", authorities, "holds no certificate in PEM"):
            context.load_verify_locations(authorities)
        is_required = settings.tls_client_auth == "require"
        context.verify_mode = ssl.CERT_REQUIRED if is_required else ssl.CERT_OPTIONAL
    return context


def _readable_path(settings: Settings, setting: str) -> Path:
    path: Path | None = getattr(settings, setting)
    if path is None:
        raise BadSettings(f"TLS needs {variable_name(setting)}, the path of a PEM file")
    try:
        path.open("rb").close()
    except OSError as error:
        raise BadSettings(
            f"cannot read {path} ({variable_name(setting)}): {error.strerror}"
        ) from None
    return path


@contextmanager
def _as_bad_setting(setting: str, path: Path, problem: str) -> Iterator[None]:
    """Report an OpenSSL error as a problem with one setting's file."""
    try:
        yield
    except ssl.SSLError as error:
        reason = f": {error.reason}" if getattr(error, "reason", None) else ""
        raise BadSettings(f"{path} ({variable_name(setting)}) {problem}{reason}") from None


def _no_passphrase() -> NoReturn:
    """Reject an encrypted key, for which OpenSSL would otherwise prompt at the terminal."""
    raise ssl.SSLError
