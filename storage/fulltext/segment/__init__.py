"""Immutable index segments: their format, building, merging and the Whoosh codec."""
