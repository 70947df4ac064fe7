"""ID token validation, as in OpenID Connect Core 1.0, section 3.1.3.7. This module does no I/O."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import jwt

from storage.errors import Unauthorized

# The key type of each allowed algorithm. None is symmetric, since the provider's keys are public.
_KEY_TYPES = {
    **dict.fromkeys(("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"), "RSA"),
    **dict.fromkeys(("ES256", "ES384", "ES512"), "EC"),
    "EdDSA": "OKP",
}
_CLOCK_SKEW_SECONDS = 60
_MAX_SUBJECT_LENGTH = 255


def verify(
    token: str, keys: Sequence[dict[str, Any]], *, issuer: str, client_id: str, nonce: str
) -> dict[str, Any]:
    """Return the claims of a valid ID token. Raises `Unauthorized`."""
    try:
        claims = _decode(token, keys, issuer, client_id)
    except jwt.PyJWTError as error:
        raise _invalid(str(error)) from None
    audiences = claims["aud"] if isinstance(claims["aud"], list) else [client_id]
    if claims.get("azp", client_id if len(audiences) == 1 else None) != client_id:
        raise _invalid("it was issued to another client")
    if claims["nonce"] != nonce:
        raise _invalid("its nonce belongs to another sign-in")
    if not 0 < len(claims["sub"]) <= _MAX_SUBJECT_LENGTH or not claims["sub"].isprintable():
        raise _invalid(f"its subject must be 1 to {_MAX_SUBJECT_LENGTH} printable characters")
    return claims


def _decode(
    token: str, keys: Sequence[dict[str, Any]], issuer: str, client_id: str
) -> dict[str, Any]:
    header = jwt.get_unverified_header(token)
    if (algorithm := str(header.get("alg"))) not in _KEY_TYPES:
        raise _invalid(f"it is signed with {algorithm[:20]!r}: have the provider use RS256")
    for key in _matching_keys(keys, algorithm, header.get("kid")):
        with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError):
            return jwt.decode(
                token,
                key,
                [algorithm],
                {"require": ["iss", "sub", "aud", "exp", "iat", "nonce"]},
                audience=client_id,
                issuer=issuer,
                leeway=_CLOCK_SKEW_SECONDS,
            )
    raise _invalid("none of the provider's keys signed it")


def _matching_keys(
    keys: Sequence[dict[str, Any]], algorithm: str, key_id: str | None
) -> Iterator[jwt.PyJWK]:
    """Yield the keys that may have signed a token. A malformed key does not hide the others."""
    wanted = {"kty": _KEY_TYPES[algorithm], "use": "sig", "alg": algorithm}
    if key_id is not None:
        wanted["kid"] = key_id
    for key in keys:
        if all(key.get(name, value) == value for name, value in wanted.items()):
            try:
                yield jwt.PyJWK(key, algorithm)
            except (jwt.PyJWTError, ValueError, TypeError):
                continue


def _invalid(reason: str) -> Unauthorized:
    return Unauthorized(f"the identity provider's ID token is not valid: {reason}")
