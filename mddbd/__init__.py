"""A Markdown document database for people and AI agents."""

__version__ = "0.2.0"
