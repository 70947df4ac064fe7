"""The prefixes of API keys, which logging needs without the rest of the storage layer."""

STANDALONE_PREFIX = "mcp_"
USER_PREFIX = "mddb_live_"
