"""Watched folders and imports: collections that are kept in sync with a folder of files.

`manager` is the entry point. Glossary:

- binding: the link between a collection and a folder. A file's relative path is its key.
  The folder of a collection that follows a git remote is mddbd's own checkout.
- file signature: a file's inode, size and times, which change whenever its content does.
- file state: the signature and digest of a file as last synced, in the table `folder_files`.
- sync pass: one update of the documents from the files that changed or were removed.
- write-back: applying a write that came through the API to the document's file as well.
- staged file: new content under a hidden name, which replaces the real file after the commit.
- outbox: the renames and removals that a commit still owes, in the table `folder_outbox`.
- hidden document: a deleted document whose history is withheld while its file is ignored.
- language marker: a folder or suffix, such as `ja/`, that was found to give files their language.
- origin, provenance: what each import source last supplied for a document.
"""
