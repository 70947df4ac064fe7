"""The storage layer: documents, their history and their indexes. Start at `storage.store.Store`.

Glossary:

- document ref: the collection, key and language that identify a document.
- number: a document's internal ID, which survives moves and is never reused.
- change log: the ordered record of all changes. A consumer reads it to keep derived data current.
- position: a change's sequence number in the change log. The head is the latest position.
- revision: one version of a document, numbered by the position of the change that created it.
- meta: a document's fields, each a list of strings: its front matter, overlaid by explicit meta.
- live: neither deleted nor expired. A deleted document keeps its history until it is purged.
"""
