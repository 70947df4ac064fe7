"""The MCP transports: stdio, Streamable HTTP and HTTP+SSE."""
