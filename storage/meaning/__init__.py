"""Search by meaning: vectors in memory, which follow the change log."""
