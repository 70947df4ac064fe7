"""Each tool's name, description and operation."""
