"""The queries that read documents and their history."""
