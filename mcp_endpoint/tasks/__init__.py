"""MCP tasks, which are tool calls that outlive their request, in both eras."""
