"""Running a query on a snapshot of the index."""
