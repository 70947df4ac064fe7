"""The write path: `prepare` a write, queue it in the `writer`, `plan` its effects, and `commit`.

Glossary:

- prepared write: a write that was validated and parsed before its transaction (`prepare`).
- stale document: one whose derived rows come from another version of the parser (`rederive`).
- group commit: writes that queue up together share one transaction and one fsync (`writer`).
- change set: the consecutive changes that one request makes. An atomic one to many documents is
  composed outside its transaction (`change_sets`).
- procedure: a function that gets a transaction of its own, to write what depends on a read.
- optimistic concurrency: a write names the revision it expects, and fails on any other (`plan`).
- idempotency key: identifies a request, so that resending it writes nothing twice (`idempotency`).
- transaction hooks: callbacks that run after a commit or a rollback (`invalidation`).
- cache invalidation: a commit increments a cache version, and replicas reload (`invalidation`).
"""
