"""Per-collection configuration, search dictionaries, retention and bulk deletion."""
