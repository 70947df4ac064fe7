"""Server assembly: the daemon, the application on each port, and the MCP endpoint."""
