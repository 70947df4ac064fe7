"""Semantic search: chunking, stored embeddings, and the in-memory vector index.

`index` is the entry point. Glossary:

- chunk: a span of a document that is embedded as one text.
- embedding, vector: a model's output for a chunk or a query, normalized to length 1.
- chunk digest: a hash of the model's identity and a chunk's input. It keys a stored vector, so an
  unchanged chunk is never embedded twice.
- fingerprint: a hash of the model's identity and the chunking parameters. A document counts as
  embedded only under the current fingerprint. Its column is `embedded.recipe`.
- backlog: the documents that wait to be embedded.
- batch number: the cache version of the commit that stored a document's chunks. Replicas load each
  other's vectors by it.
- vector matrix: the vectors of one collection, in memory.
- checkpoint: a file with a copy of all matrices, as of one position of the change log.
"""
