"""The indexer, which follows the change log into a memtable and segments on disk."""
