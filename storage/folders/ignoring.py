"""What `.gitignore` files leave out."""

import re
from contextlib import suppress
from typing import NamedTuple, Self

FILE_NAME = ".gitignore"


class _Rule(NamedTuple):
    prefix: str
    regex: re.Pattern[str]
    ignores: bool
    is_for_folders: bool


class Rules(NamedTuple):
    """Those in force in one folder. As in git, nothing in an ignored folder is asked about."""

    strongest_first: tuple[_Rule, ...] = ()

    def with_file(self, prefix: str, text: str) -> Self:
        """`prefix` is the path of the file's folder, as keys begin with it."""
        # Imported late, so that a server with no such file starts sooner.
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        rules = []
        for line in reversed(_lines(text)):
            is_for_folders = line.rstrip().endswith("/")
            with suppress(ValueError, re.error):  # To git, a malformed pattern matches nothing.
                pattern = GitIgnoreSpecPattern(line.rstrip()[:-1] if is_for_folders else line)
                if pattern.regex and pattern.include is not None:
                    rules.append(_Rule(prefix, pattern.regex, pattern.include, is_for_folders))
        return self._replace(strongest_first=(*rules, *self.strongest_first))

    def ignore(self, path: str, *, is_folder: bool) -> bool:
        for prefix, regex, ignores, is_for_folders in self.strongest_first:
            match = (is_folder or not is_for_folders) and regex.search(path.removeprefix(prefix))
            # The one named group marks a match of a parent folder, which was judged by itself.
            if match and match.lastgroup is None:
                return ignores
        return False


def _lines(text: str) -> list[str]:
    """As git cuts them. A further CR is part of a name, as in macOS's rule for folders' icons."""
    lines = (line.removesuffix("\r") for line in text.split("\n"))
    # In brackets, since pathspec would strip it as white space.
    return [f"{line[:-1]}[\r]" if line.endswith("\r") else line for line in lines]
