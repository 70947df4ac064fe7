"""Markdown parsing, front matter, sections, edits and diffs. Nothing here does I/O."""
