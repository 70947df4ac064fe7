"""Git repositories, read and written with the `git` program's plumbing.

`storage.folders.git_follower` uses these parts to keep a collection in sync. Glossary:

- remote: the repository, ref and subfolder that a collection follows.
- clone: mddbd's own bare copy of a remote. It holds nothing that cannot be fetched again.
- checkout: the files of one commit, which mddbd writes itself so that no hook or filter runs.
- tip: the commit that a collection serves, and that the next change set is committed on.
- push branch: the branch that receives the commits, if it is not the one that is followed.
- outbox: the file changes that are committed in the database and not yet pushed.
- conflict copy: a file that keeps a text which could not be merged with upstream's.
- attribution: the record of which commit a revision came from, or was pushed in.
"""
