"""The MCP transport: operations exposed as tools, resources and prompts.

Each feature's module declares its tools beside their presenters, and `toolsets` lists them all.
The rest is shared: `spec` and `runner` declare and run a tool, with `presenters`, `budget` and
`confirmations`. `instances`, `mcp_state` and `subscriptions` keep the state of MCP clients.

- tool spec: how one operation is exposed as a tool: its name, description, schema and presenter.
- presenter: a function that turns an operation's result into the JSON that a model reads.
- budget: the maximum size of a tool result in bytes. A longer result is truncated, marked
  `truncated`, and given a `hint` that says how to get the rest.
- toolset: a named group of tools, enabled by `MDDB_MCP_TOOLSETS`.
- confirmation: a question put to the user before a tool erases data permanently.
"""
