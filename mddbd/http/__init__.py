"""HTTP middleware and listeners that the REST and MCP ports share.

`mddbd.server.apps` installs the middleware in order. These limits protect the server:

- Rate limit: how many requests one client may send in a time window (`rate_limit`).
- Concurrency limit: how many requests a port serves at once (`concurrency_limit`).
- Load shedding: rejecting requests, or closing idle and stalled connections, at a limit.
- Backpressure: writing a response only as fast as its client reads it (`connections`).
"""
