"""Requests that this server makes to others."""
