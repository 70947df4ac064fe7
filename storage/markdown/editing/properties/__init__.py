"""Setting and removing one property of the front matter, with every other byte unchanged.

`edit` is the entry point. `syntax` edits a tree of spans, and each format has a subclass that finds
those spans and spells new values.

Glossary:

- table: a YAML mapping, a TOML table, a JSON object, or the whole front matter.
- member: a field of a table, or an item of a list.
- source: the text of a member or a value as it is written, with its quotes and escapes.
"""
