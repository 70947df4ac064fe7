"""Chunks and their vectors, as the database keeps them."""
