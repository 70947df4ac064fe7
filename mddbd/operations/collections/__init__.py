"""Governing a whole collection."""
