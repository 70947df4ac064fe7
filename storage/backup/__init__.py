"""Backing up, restoring and copying a database.

- backup: an SQLite file with a snapshot of the database, from either engine. It is never changed.
- scheduled backup: one that the server makes, and later deletes (`schedule`, `history`).
- online restore: replacing the tables of a running database in one transaction (`restore`).
- offline restore: replacing the file of a missing or corrupt database (`offline`).
- copy: loading a whole database into an empty one, possibly of the other engine (`copy`).
"""
