"""Text analysis for search: tokenization, stemming and stop words. Nothing here does I/O."""
