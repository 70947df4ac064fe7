"""The handler API: the catalogue of tools, resources and prompts, and the request context."""
