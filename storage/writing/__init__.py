"""The steps of a write, from its draft to its commit."""
