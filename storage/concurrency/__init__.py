"""Keeping the event loop free, and work whole."""
