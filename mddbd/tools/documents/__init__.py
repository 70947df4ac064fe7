"""Tools that read, list and write documents, and show their history."""
