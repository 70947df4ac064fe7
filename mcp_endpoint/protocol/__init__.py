"""Parsing, validation and serialization of MCP messages, in every revision. No I/O."""
