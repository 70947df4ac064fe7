"""Reading, writing and listing documents."""
