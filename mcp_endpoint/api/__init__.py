"""The API for applications: the catalogue of tools, resources and prompts, and their context."""
