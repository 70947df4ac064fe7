"""Undo: the change set that reverses some changes of the log, and keeps all the others.

`history` reads what must be reversed, `revert` finds the state that each document should have, and
`plan` builds the writes that lead there. Glossary:

- selected change: one that is to be reversed. Any other change after the first of them is kept.
- run: consecutive selected changes of one document, which are reversed as one.
- state: a document's key, text, explicit meta and expiry. None stands for no document.
"""
