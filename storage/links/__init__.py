"""Links between documents: extraction, resolution, backlinks, and rewriting after a move.

Glossary:

- source, target: the document that contains a link, and the document or attachment that the link
  resolves to.
- path, anchor: the parts of a link's destination before and after its `#`.
- wikilink: a link in Obsidian's syntax, `[[path#anchor|alias]]`.
- link name: a path's case-folded last segment, without a page's extension, or for an index page its
  folder's name. A link has one, and a document has one for each key, URL and alias that it answers
  to. Both are indexed by it, since a link can only resolve to a document that has its link name.
- layout: how a document seems to be published, judging by its meta and the index pages above it.
- reading: one interpretation of a path, such as a file beside the source, or a URL under Hugo.
"""
