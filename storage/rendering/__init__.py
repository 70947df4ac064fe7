"""Rendering of Markdown as sanitized HTML, from its document model and its resolved links.

`resolve` runs in the owner process, and gathers what a text links to and embeds. `render` runs in
a worker process: `source` rewrites the text as CommonMark, pyromark makes HTML of that, the other
modules complete it, and `sanitizer` comes last, so that nothing before it has to be trusted.

Glossary:

- page: a text to render, with the targets of its links and the pages that it embeds.
- placeholder: a number in the text that stands for finished HTML, which Markdown must not touch.
- container: a callout, admonition, tab or the like, which has a title and holds other blocks.
"""
