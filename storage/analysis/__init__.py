"""Text analysis for search: tokenization, stemming and stop words. Nothing here does I/O.

Glossary:

- A *run* is a word, a compound such as `OPS-2217`, or a sequence of unspaced characters.
- An *unspaced* script, such as Chinese or Thai, has no spaces and is indexed as bigrams.
- To *normalize* is to apply NFKC and case folding. *Accent folding* then removes the accents.
- A *language* is a name such as `english`, which selects a stemmer. A *tag* is `en` or `pt_BR`.
- A *constituent* is one of the words in a compound that has no punctuation, such as `Haustür`.
"""
