"""The database engines, SQLite and PostgreSQL, behind one interface, and the schema.

- engine: a connection pool and its single writer, on either database (`engine.Engine`).
- format: the number of schema migrations that a database has had.
- snapshot: a read-only view of a database as of one commit.
- owner process: the one process that has an SQLite file open (`file_locks`).
- side file: a file next to the database whose name adds a suffix, such as `-wal` or `.lock`.
- replica: one of several processes that share a PostgreSQL database (`postgres.coordinator`).
"""
