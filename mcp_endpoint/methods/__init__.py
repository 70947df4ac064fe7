"""What each method of MCP does."""
