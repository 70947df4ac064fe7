"""Full-text search: an inverted index that follows the change log.

`types` is cheap to import, and `index` is the entry point.
"""
