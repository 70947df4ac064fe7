"""MCP over HTTP: the Streamable transport, and the older one on SSE."""
