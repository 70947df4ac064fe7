"""The operations layer: each thing that a client can do is implemented once, here.

REST routes, MCP tools and commands only translate to and from these operations.

Each module or folder is one feature, except for these, which all features share:

- The framework: `base`, `arguments`, `registry` and `response_budget`.
- Parts of requests and results: `fields`, `hints` and `log_range`.
- Parts of every search: `paging`, `passages` and `snippets`.

operation: an async function from a `Request` to a `Result`, declared with `@operation`. Its
docstring is its public summary, and its class names are OpenAPI schema names.

caller: who sent a request, by which transport, and with which permissions.

view: the form of a stored record that clients see.

hint: a sentence in a result that explains why it is empty or incomplete.

content budget: the most bytes of document text that a tool wants in one result.
"""
