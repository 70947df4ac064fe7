"""What `.gitignore` files leave out."""

import os
from contextlib import suppress
from typing import NamedTuple, Self

import re2

from storage.errors import TooLarge

FILE_NAME = ".gitignore"
_MAX_MATCHER_BYTES = 64 * 2**20


class _Rule(NamedTuple):
    ignores: bool
    is_for_folders: bool


class _File:
    """One `.gitignore`. RE2 tries all its patterns in one pass, however many stars they have."""

    def __init__(self, prefix: str, text: str) -> None:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1  # To git, `?` is one byte.
        options.dot_nl, options.log_errors, options.max_mem = True, False, _MAX_MATCHER_BYTES
        self._prefix, self._patterns = prefix, re2.Set.FullMatchSet(options)
        self._rules: list[_Rule] = []
        for line in _lines(text):
            with suppress(ValueError, re2.error):  # To git, a malformed pattern matches nothing.
                self._add(line)
        try:
            self._patterns.Compile()
        except re2.error:
            raise TooLarge("it has too many patterns") from None

    def rule_for(self, path: str, *, is_folder: bool) -> _Rule | None:
        matches = self._patterns.Match(os.fsencode(path.removeprefix(self._prefix))) or ()
        last_first = (self._rules[index] for index in sorted(matches, reverse=True))
        return next((rule for rule in last_first if is_folder or not rule.is_for_folders), None)

    def _add(self, line: str) -> None:
        # Imported late, so that a server with no such file starts sooner.
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        is_for_folders = line.rstrip().endswith("/")
        pattern = line.rstrip()[:-1] if is_for_folders else line
        regex, ignores = GitIgnoreSpecPattern.pattern_to_regex(pattern)
        if regex and ignores is not None:
            # A named group marks where a name ends. Without one, as for `a/**`, any rest will do.
            self._patterns.Add(regex.encode() + (b"" if "(?P<" in regex else b".*"))
            self._rules.append(_Rule(ignores, is_for_folders))


class Rules(NamedTuple):
    """Those in force in one folder. As in git, nothing in an ignored folder is asked about."""

    nearest_first: tuple[_File, ...] = ()

    def with_file(self, prefix: str, text: str) -> Self:
        """`prefix` is the path of the file's folder, as keys begin with it."""
        return self._replace(nearest_first=(_File(prefix, text), *self.nearest_first))

    def ignore(self, path: str, *, is_folder: bool) -> bool:
        for file in self.nearest_first:
            if rule := file.rule_for(path, is_folder=is_folder):
                return rule.ignores
        return False


def _lines(text: str) -> list[str]:
    """As git cuts them. A further CR is part of a name, as in macOS's rule for folders' icons."""
    lines = (line.removesuffix("\r") for line in text.split("\n"))
    # In brackets, since pathspec would strip it as white space.
    return [f"{line[:-1]}[\r]" if line.endswith("\r") else line for line in lines]
