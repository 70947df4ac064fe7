"""Keeping the index up with the change log."""
