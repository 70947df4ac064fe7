"""Queries for documents, their revisions and aggregates."""
