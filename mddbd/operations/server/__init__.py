"""The database as a whole, and what the server keeps in it for itself."""
