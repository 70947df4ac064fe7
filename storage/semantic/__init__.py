"""Semantic search: chunking, stored embeddings, and the in-memory vector index."""
