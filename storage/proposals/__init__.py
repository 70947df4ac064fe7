"""Proposals: writes that wait for a review, and change nothing until they are accepted.

Glossary:

- proposer: the identity that owns a proposal. It has at most one open proposal at a time (`table`).
- proposed change: one document as it was and as the proposer wants it (`changes`).
- rebase: merging what others have written since into a proposed change (`changes`).
- draft: one request's view of the documents under its open proposal, and its writes (`draft`).
- decision: accepting, rejecting or withdrawing some or all of the proposed changes (`decisions`).
"""
