"""Links between documents: extraction, resolution, backlinks, and rewriting after a move.

Glossary:

- source, target: the document that contains a link, and the one that the link resolves to.
- path, anchor: the parts of a link's destination before and after its `#`.
- wikilink: a link in Obsidian's syntax, `[[path#anchor|alias]]`.
- link name: a path's case-folded file name without its Markdown extension. Links and documents
  are both indexed by it, since a link can only resolve to a key with the same link name.
"""
