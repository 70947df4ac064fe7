"""Bringing documents in from elsewhere, and taking them out."""
