"""Query execution: postings, BM25 scoring, filters, snippets and suggestions."""
