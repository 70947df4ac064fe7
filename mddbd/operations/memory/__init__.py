"""Agent memory: sessions, their messages, recall by search, and summaries made without a model.

All three kinds of record are ordinary documents, each kind in its own collection. The key of a
message or summary is its session's ID, then a sequence number that keeps them in order.
"""
