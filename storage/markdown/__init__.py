"""Markdown: the document model, the parser that computes it, and sections, passages and edits.

`model` defines the model, `parse` is the parser's entry point, and `dialects` has its rules.
`fields/` reads front matter, and `editing/` changes a text.

Glossary:

- construct: a piece of dialect syntax, such as a template tag, a comment or display math.
- visible text: what a reader sees, without markup. Aligned text has it at the body's offsets.
- nested heading: one inside a quote, callout, tab or the like. It starts no section.
- trailing matter: what ends a section without being its content, such as link definitions.
- passage: a few whole blocks of one section, which searches score and return.
"""
