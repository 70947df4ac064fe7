"""Edits of a Markdown text that preserve every other byte. `edits` is the entry point."""
