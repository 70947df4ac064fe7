"""What each link must say after a move, to lead where it led. No I/O happens here."""

from collections.abc import Iterator, Sequence

from storage.errors import Invalid
from storage.links import extract, resolve
from storage.links.extract import Link, Syntax
from storage.links.resolve import Found, LinkTarget, Resolver, Way


class Rewriter:
    def __init__(
        self, moved: LinkTarget, new_key: str, before: Resolver, default_lang: str
    ) -> None:
        self._moved = moved
        self._new_key = new_key
        self._before = before
        self._after = Resolver(default_lang, map(self._afterwards, before))

    def choices(self, source: LinkTarget, path: str, *, is_wiki: bool) -> list[str] | None:
        """The paths that would do, the most like this one first. None if it needs no change."""
        later = self._afterwards(source)

        def leads(path: str) -> Found | None:
            return self._after.resolve(later, path, is_wiki=is_wiki)

        was = self._before.resolve(source, path, is_wiki=is_wiki)
        if was is None:
            rebased = _rebased(path, source.key, later.key, is_wiki=is_wiki)
            if rebased is None:
                return None
            # Or a path to nothing might become the ending of some other document's.
            return [resolve.dotted(rebased) if leads(rebased) else rebased]

        key = self._afterwards(was.entry).key
        # Obsidian reads a Markdown link as it does a wikilink. If it agreed before, it still must.
        suits_obsidian = not is_wiki and _is_at(
            self._before.resolve(source, path, is_wiki=True), was.entry.key
        )

        def will_do(path: str) -> bool:
            now = leads(path)
            if suits_obsidian and not _is_at(self._after.resolve(later, path, is_wiki=True), key):
                return False
            return now is not None and _is_at(now, key) and (is_wiki or _is_as_plain(now, was))

        if will_do(path):
            return None
        forms = _forms(path, was.way, key.lstrip("/"), resolve.folder_of(later.key))
        return list(filter(will_do, dict.fromkeys(forms)))

    def rewrite(self, source: LinkTarget, body: bytes, links: Sequence[Link]) -> bytes:
        """Only the bytes of paths change. Raises `Invalid` if a link cannot be kept."""
        pieces: list[bytes] = []
        expected = []
        copied = 0
        first_changed = 0
        for start, end, spelling, anchor in links:
            path = spelling.path
            choices = self.choices(source, path, is_wiki=spelling.syntax is Syntax.WIKI)
            if choices is not None:
                spelt = ((each, text) for each in choices if (text := spelling.of(each)))
                if (choice := next(spelt, None)) is None:
                    raise self._refusal(source, body, start)
                path, text = choice
                pieces += (body[copied:start], text)
                first_changed, copied = first_changed or start, end
            expected.append((path, anchor))
        if not pieces:
            return body
        rewritten = b"".join((*pieces, body[copied:]))
        # A path can act on the text around it, as when it opens a comment.
        if [(each.spelling.path, each.anchor) for each in extract.find(rewritten)] != expected:
            raise self._refusal(source, body, first_changed)
        return rewritten

    def _afterwards(self, entry: LinkTarget) -> LinkTarget:
        return entry._replace(key=self._new_key) if entry.number == self._moved.number else entry

    def _refusal(self, source: LinkTarget, body: bytes, offset: int) -> Invalid:
        line = body.count(b"\n", 0, offset) + 1
        return Invalid(
            f"nothing was moved, since the link at line {line:,} of {source.key!r} could not be "
            f"kept after a move to {self._new_key!r}. A wikilink cannot hold # | [ ] ^ ` or "
            "markup, and no link can name a key with an empty, . or .. part: choose another key, "
            "or change that link"
        )


def _is_at(found: Found | None, key: str) -> bool:
    """A link cannot name a language, so any translation will do."""
    return found is not None and found.entry.key == key


def _is_as_plain(now: Found, was: Found) -> bool:
    """A link that any Markdown viewer could follow must not come to need Obsidian's leniency."""
    return now.way <= was.way and now.is_exact >= was.is_exact


def _forms(path: str, way: Way, key: str, folder: str) -> Iterator[str]:
    has_extension = resolve.without_extension(path) != path
    for target in (key if has_extension else resolve.without_extension(key), key):
        relative = resolve.relative(target, folder)
        if path.startswith("/"):
            yield f"/{target}"
        elif resolve.is_dotted(path):
            yield resolve.dotted(relative)
        elif way is Way.FROM_SOURCE:
            yield relative
        elif way is Way.BY_ENDING or "/" not in path:
            yield "/".join(target.split("/")[-path.count("/") - 1 :])
        yield from (target, resolve.dotted(relative))


def _rebased(path: str, old_key: str, new_key: str, *, is_wiki: bool) -> str | None:
    """A relative path to something that is not a document, from the source's new folder."""
    old, new = resolve.folder_of(old_key), resolve.folder_of(new_key)
    if old == new or path.startswith("/") or (is_wiki and not resolve.is_dotted(path)):
        return None
    target = resolve.joined(old, path)
    if resolve.joined(new, path) == target:
        return None
    rebased = resolve.relative(target, new) + ("/" if path.endswith("/") else "")
    return resolve.dotted(rebased) if is_wiki or path.startswith("./") else rebased
