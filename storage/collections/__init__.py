"""Per-collection configuration, citations, search dictionaries, retention and bulk deletion."""
