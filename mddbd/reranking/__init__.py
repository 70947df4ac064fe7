"""Reranking: a cross-encoder reorders the best passages of a search, locally or behind an API."""
