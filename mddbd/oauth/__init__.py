"""The OAuth 2.1 authorization server on the MCP port. `mddbd.http.auth` checks its tokens.

- client: the application that wants access, known by a metadata document or a registration.
- authorization: a user's consent to a client, with its code and tokens. Once the code is redeemed,
  the API lists it as a connected client.
- scope: `read`, `propose` or `write`, each of which includes those before it.

Nothing is stored until a user consents. Registrations and forms are signed values that the client
or the browser keeps, so they are valid on every replica, and a flood of them fills nothing.
"""
