"""Embedding providers: the models that turn text into vectors, locally or behind an HTTP API."""
