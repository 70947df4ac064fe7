"""Excerpts: query-biased extractive summaries of search hits, within one budget of characters.

A unit is the smallest piece of a passage that reads alone: a sentence, a list item, a code block or
a table row. An excerpt is some units of one section, in reading order. `units` cuts passages into
units, and `selection` chooses among those of all hits.
"""
