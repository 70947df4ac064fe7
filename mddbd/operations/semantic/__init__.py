"""Semantic and hybrid search, similarity, and the embedding model."""
