"""The HTTP transports: Streamable HTTP, and the deprecated HTTP+SSE."""
