"""The REST transport: operations exposed as MDDB-compatible routes, mostly under `/v1`.

`routes` is the table of all routes, and `app` turns its rows into aiohttp handlers. A handler runs
three steps: a *reader* parses the HTTP request into the operation's request (`parsing`), the
operation is performed, and a *responder* turns its result into the HTTP response (`responses`,
`streams`, `status`, `metrics`, `openapi`).
"""
