"""Replacing a pattern's matches in a text, with references to their groups."""

import re
import time

from storage.errors import Invalid, TimedOut, TooLarge
from storage.grep.pattern import Pattern

_REFERENCE = re.compile(
    r"""\$(?P<dollar>\$) | \\(?P<backslash>\\)(?=[0-9]) | \\(?P<digit>[1-9])
    | \$(?P<bare>[0-9]{1,9}|[A-Za-z_]\w*)
    | \$\{(?P<braced>\w{1,100})\} | \\g<(?P<angled>\w{1,100})>""",
    re.X | re.A,
)


class Replacement:
    """A pattern with the text that replaces each match. Threads may share it."""

    def __init__(self, find: str, pattern: Pattern, text: str, *, regex: bool) -> None:
        """With `regex`, `$1`, `${name}` and `\\1` stand for groups, and `$$` for a dollar sign."""
        self.pattern = pattern
        parts = _parse_template(text, pattern) if regex else [text]
        self._parts = [part.encode() if isinstance(part, str) else part for part in parts]
        is_about_line_ends = regex and "\\r" in find
        self._crlf_parts = [
            part
            if isinstance(part, int) or is_about_line_ends
            else re.sub(rb"\r?\n", b"\r\n", part)
            for part in self._parts
        ]

    def apply(self, body: bytes, max_bytes: int, deadline: float) -> tuple[bytes, int]:
        """Return the new text and the number of matches. `deadline` is a monotonic time. Blocks."""
        uses_crlf = 2 * body.count(b"\r\n") > body.count(b"\n")
        parts = self._crlf_parts if uses_crlf else self._parts
        text = bytearray()
        copied = count = 0
        for start, end, groups in self.pattern.find_all(body):
            text += body[copied:start]
            copied, count = end, count + 1
            for part in parts:
                text += groups[part] if isinstance(part, int) else part
                if len(text) > max_bytes:
                    raise TooLarge(
                        f"the text would exceed {max_bytes:,} bytes (MDDB_MAX_DOCUMENT_BYTES)"
                    )
            if time.monotonic() > deadline:
                raise TimedOut("replacing took too long (MDDB_GREP_TIMEOUT): narrow the scope")
        text += body[copied:]
        try:
            text.decode()
        except UnicodeDecodeError:
            raise Invalid("a match ends inside a character") from None
        return bytes(text), count


def _parse_template(template: str, pattern: Pattern) -> list[str | int]:
    """Split a template into literal texts and group numbers."""
    parts: list[str | int] = []
    copied = 0
    for reference in _REFERENCE.finditer(template):
        kind = reference.lastgroup or ""
        name = reference[kind]
        group = int(name) if name.isdigit() else pattern.group_numbers.get(name)
        part: str | int
        if kind in ("dollar", "backslash"):
            part = name
        elif group is not None and group <= pattern.group_count:
            part = group
        elif kind == "bare" and group is None:  # It is text, such as $HOME.
            continue
        else:
            raise Invalid(
                f"text refers to the group {name!r} at character {reference.start() + 1}, which "
                "find does not have: write $$ for a dollar sign, and ${1} before a digit"
            )
        parts += (template[copied : reference.start()], part)
        copied = reference.end()
    return [*parts, template[copied:]]
