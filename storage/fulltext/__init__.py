"""Full-text search: an inverted index with BM25F ranking, which follows the change log.

`index` is the entry point, and `types` is cheap to import. The index folder is a Whoosh index with
a custom codec: see `segment.whoosh_codec`.

Glossary:

- A *segment* is an immutable inverted index of some documents. `segment.format` defines its parts:
  row, text, term, term dictionary, posting and label.
- A *tombstone* marks a row of a segment whose document has since changed or been deleted.
- A *segment view* is a segment with its tombstones. A *segment merge* drops those rows.
- The *memtable* indexes recent small writes in memory until they are flushed to disk.
- The *checkpoint* names the segments on disk and the change log position that they have reached.
- A *snapshot* is the segment views, on disk and in the memtable, that one search reads.
- A *query variant* is a query as parsed with one set of stop words and synonyms.
- A *passage* is whole blocks within one section. The top matches are reranked by their best one.
- A *snippet* is an excerpt of a document around its matches. The API calls it a highlight.
"""
