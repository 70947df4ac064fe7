"""Query execution: postings, BM25F scoring, filters, snippets and suggestions."""
