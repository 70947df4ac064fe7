"""Login tokens (JWTs). A token names a user, whose permissions are looked up on every use."""

import hashlib
import os
import secrets
import time
import warnings
from typing import NamedTuple

import jwt
from jwt.warnings import InsecureKeyLengthWarning

from config.settings import Settings
from mddbd.operations.auth.login import AuthenticatedUser
from storage.auth.accounts import Credential
from storage.errors import Unauthorized

_ALGORITHM = "HS256"

warnings.simplefilter("ignore", InsecureKeyLengthWarning)  # Startup has its own warning for this.


class Token(NamedTuple):
    text: str
    expires_at: int


def issue(user: AuthenticatedUser, settings: Settings) -> Token:
    now = int(time.time())
    expires_at = now + max(int(settings.auth_jwt_expiry), 1)
    claims = {"username": user.username, "admin": user.admin, "sub": user.token_subject}
    claims |= {"iat": now, "exp": expires_at, "jti": secrets.token_urlsafe(12)}
    return Token(jwt.encode(claims, signing_key(settings), _ALGORITHM), expires_at)


def verify(text: str, settings: Settings) -> tuple[Credential, int]:
    """Return a valid token's credential and expiry time. Raises `Unauthorized`."""
    try:
        claims = jwt.decode(
            text, signing_key(settings), [_ALGORITHM], {"require": ["exp", "sub", "username"]}
        )
    except jwt.ExpiredSignatureError:
        raise Unauthorized("invalid token: it has expired, so log in again") from None
    except (jwt.InvalidTokenError, RecursionError):
        raise Unauthorized("invalid token") from None
    # The ID leaves out the signature, which has several valid spellings in Base64.
    signed_part = text.rpartition(".")[0]
    credential = Credential(
        user_name=str(claims["username"]),
        token_subject=claims["sub"],
        token_id=hashlib.sha256(signed_part.encode()).hexdigest()[:32],
        token_expires_at=int(claims["exp"]),
    )
    return credential, credential.token_expires_at


def signing_key(settings: Settings) -> bytes:
    assert settings.auth_jwt_secret is not None
    return os.fsencode(settings.auth_jwt_secret.get_secret_value())
