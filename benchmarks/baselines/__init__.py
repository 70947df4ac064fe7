"""Baselines: plain BM25, and small servers built on stock Whoosh and on the MCP SDK."""
