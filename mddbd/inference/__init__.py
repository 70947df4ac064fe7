"""Running a model for embedding or reranking: in a worker process, or behind an HTTP API."""
