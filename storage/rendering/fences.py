"""What a code fence's info string, and the comments in its code, say about how it is shown."""

import re
from typing import NamedTuple

from storage.rendering.containers import arguments_of

_LANGUAGE = re.compile(r"(?:\{\s*+\.)?([\w+#-]{1,40}+)(?!=)")
_MARKED_LINES = re.compile(r"""(?:hl_lines=["'\[]*+|\{(?=\d))([\d\s,"'-]{1,200})""")
_RANGE = re.compile(r"(\d{1,6})(?:-(\d{1,6}))?")
_MAGIC_COMMENT = re.compile(r"\s*+(?://|#|<!--|\{?/\*)\s*+highlight-(next-line|start|end)\W*+")
"""Docusaurus's comment that marks the next line, or starts or ends the marked ones."""
_ESCAPED_SHORTCODE = re.compile(r"(\{\{[<%])/\*((?:[^{*]|\*(?!/))*+)\*/([>%]\}\})")


class Fence(NamedTuple):
    code: str
    language: str
    title: str
    marked: set[int]
    """The numbers of the highlighted lines, from 1."""


def read_fence(code: str, info: str) -> Fence:
    """Read a block of code with an info string of MkDocs, Docusaurus, Hugo or Pandoc."""
    language = found[1].lower() if (found := _LANGUAGE.match(info)) else ""
    arguments = arguments_of(info)
    lines: list[str] = []
    marked, state = set(), "end"
    for line in _ESCAPED_SHORTCODE.sub(r"\1\2\3", code).removesuffix("\n").split("\n"):
        if language and (comment := _MAGIC_COMMENT.fullmatch(line)):
            state = comment[1]
            continue
        lines.append(f"{line}\n")
        if state != "end":
            marked.add(len(lines))
            state = "end" if state == "next-line" else state
    for first, last in _RANGE.findall(listed[1] if (listed := _MARKED_LINES.search(info)) else ""):
        marked.update(range(int(first), min(int(last or first), len(lines)) + 1))
    title = arguments.get("title") or arguments.get("filename", "")
    return Fence("".join(lines), language, title, marked)
