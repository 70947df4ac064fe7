"""Proposals: writes that wait for a review, and change nothing until they are accepted.

Glossary:

- proposer: the identity that owns a proposal. It has at most one open proposal at a time (`table`).
- proposed change: one document as it was and as the proposer wants it (`changes`).
- rebase: merging what others have written since into a proposed change (`changes`).
- overlay: the live documents with a proposal's changes laid over them (`overlay`).
- draft: one request's writes, planned on the overlay (`draft`).
- decision: accepting, rejecting or withdrawing some or all of the proposed changes (`decisions`).
"""
