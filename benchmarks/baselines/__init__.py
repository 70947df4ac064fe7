"""Baselines: small servers built in the obvious way, on stock Whoosh and the MCP SDK."""
