"""Single sign-on: mddbd as an OpenID Connect relying party.

- provider: the identity provider that `MDDB_OIDC_ISSUER` names.
- flow: the secret that a browser keeps during one sign-in, which binds the response to it.
"""
