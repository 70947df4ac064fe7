"""Copying a whole database to a new one, of either engine."""
