"""Conversion of other file formats to Markdown.

`pool` is the entry point. Only its worker process imports the `convert` extra.
"""
