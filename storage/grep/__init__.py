"""Exact search: literal strings and regular expressions, matched against the stored texts.

It uses no index, so it also finds what full-text search leaves out: front matter, markup and
punctuation.
"""
