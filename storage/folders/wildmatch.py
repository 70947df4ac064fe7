"""Translate git's glob dialect, wildmatch, into RE2 expressions over bytes."""

import string

import re2

_SLASH = ord("/")
_UPPER = string.ascii_uppercase.encode()
_LOWER = string.ascii_lowercase.encode()
_DIGITS = string.digits.encode()
_CLASSES = {
    b"alnum": _UPPER + _LOWER + _DIGITS,
    b"alpha": _UPPER + _LOWER,
    b"blank": b" \t",
    b"cntrl": bytes([*range(32), 127]),
    b"digit": _DIGITS,
    b"graph": bytes(range(33, 127)),
    b"lower": _LOWER,
    b"print": bytes(range(32, 127)),
    b"punct": string.punctuation.encode(),
    b"space": b" \t\n\r",
    b"upper": _UPPER,
    b"xdigit": string.hexdigits.encode(),
}


def options() -> re2.Options:
    """Return the RE2 options that the translated expressions need."""
    re2_options = re2.Options()
    re2_options.encoding = re2.Options.Encoding.LATIN1  # To git, `?` is one byte.
    re2_options.dot_nl, re2_options.log_errors = True, False
    return re2_options


def to_regex(glob: bytes, *, ignore_case: bool, globstar: bool = True) -> bytes:
    """Return an expression to match against a whole path.

    With `ignore_case`, the text must be lowercased before matching. Without `globstar`, `**` is
    the same as `*`. Raises `ValueError` if the glob is malformed or can match nothing.
    """
    parts = []
    position = 0
    while position < len(glob):
        start, character = position, glob[position : position + 1]
        position += 1
        if character == b"*":
            while glob.startswith(b"*", position):
                position += 1
            is_globstar = (
                globstar and position - start > 1 and (not start or glob[start - 1] == _SLASH)
            )
            if is_globstar and glob.startswith(b"/", position):
                parts.append(b"(?:.*/)?")
                position += 1
            elif is_globstar and (position == len(glob) or glob.startswith(b"\\/", position)):
                parts.append(b".*")
            else:
                parts.append(b"[^/]*")
        elif character == b"?":
            parts.append(b"[^/]")
        elif character == b"[":
            members, position = _parse_bracket(glob, position, ignore_case)
            parts.append(b"[%b]" % escape(bytes(sorted(members))))
        elif character == b"\\":
            byte, position = _next_byte(glob, start)
            parts.append(escape(bytes([byte])))
        else:
            parts.append(escape(character.lower() if ignore_case else character))
    return b"".join(parts)


def escape(literal: bytes) -> bytes:
    return b"".join(b"\\x%02x" % byte for byte in literal)


def _parse_bracket(glob: bytes, position: int, ignore_case: bool) -> tuple[set[int], int]:
    """Parse a bracket expression from after its `[`. Return the bytes it matches, and its end."""
    if is_negated := glob.startswith((b"!", b"^"), position):
        position += 1
    members: set[int] = set()
    first, range_start, closing = position, None, -1
    while position == first or not glob.startswith(b"]", position):
        if closing < position and (closing := glob.find(b"]", position)) < 0:
            raise ValueError("a bracket expression is not closed")
        if range_start is not None and glob.startswith(b"-", position) and closing != position + 1:
            range_end, position = _next_byte(glob, position + 1)
            expanded = bytes(range(range_start, range_end + 1))
        elif (
            glob.startswith(b"[:", position)
            and closing > position + 2
            and glob.startswith(b":", closing - 1)
        ):
            if (name := glob[position + 2 : closing - 1]) not in _CLASSES:
                raise ValueError("a character class is unknown")
            expanded, position = _CLASSES[name], closing + 1
        else:
            # Git does not fold the case of a single member, only of ranges and classes.
            range_start, position = _next_byte(glob, position)
            members.add(range_start)
            continue
        members.update(expanded.lower() if ignore_case else expanded)
        range_start = None
    members = (set(range(256)) - members if is_negated else members) - {_SLASH}
    if not members:
        raise ValueError("a bracket expression matches nothing")
    return members, position + 1


def _next_byte(glob: bytes, position: int) -> tuple[int, int]:
    """Read one byte, which a backslash may escape. Return it, and the position after it."""
    if glob.startswith(b"\\", position):
        position += 1
    if position >= len(glob):
        raise ValueError("the glob ends in a backslash")
    return glob[position], position + 1
