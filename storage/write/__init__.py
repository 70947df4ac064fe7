"""The write path: prepare, plan and commit, with group commit and idempotency keys."""
