"""Collection management: listing, config, meta schema, deletion, and truncation of history."""
