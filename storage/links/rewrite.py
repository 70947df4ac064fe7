"""Link rewriting: the new path that keeps each link's target after a move, without I/O."""

from collections.abc import Iterator, Sequence

from storage.errors import Invalid
from storage.links import extract, resolve
from storage.links.extract import Link, Syntax
from storage.links.resolve import LinkTarget, MatchMode, Resolution, Resolver


class Rewriter:
    """Rewrites links for one move, by resolving each before the move and after it."""

    def __init__(
        self, moved: LinkTarget, new_key: str, before: Resolver, default_lang: str
    ) -> None:
        self._moved = moved
        self._new_key = new_key
        self._before = before
        self._after = Resolver(default_lang, map(self._after_move, before))

    def replacement_paths(
        self, source: LinkTarget, path: str, *, is_wiki: bool
    ) -> list[str] | None:
        """List the paths that keep the link's target, most similar first.

        Return None if the link needs no change.
        """
        moved_source = self._after_move(source)

        def resolve_after(path: str) -> Resolution | None:
            return self._after.resolve(moved_source, path, is_wiki=is_wiki)

        before_move = self._before.resolve(source, path, is_wiki=is_wiki)
        if before_move is None:
            rebased = _rebase(path, source.key, moved_source.key, is_wiki=is_wiki)
            if rebased is None:
                return None
            # The dot prefix stops a broken link from matching another key by its suffix.
            return [resolve.with_dot_prefix(rebased) if resolve_after(rebased) else rebased]

        key = self._after_move(before_move.target).key
        # Obsidian reads a Markdown link as it does a wikilink. If it agreed before, it still must.
        works_in_obsidian = not is_wiki and _resolves_to(
            self._before.resolve(source, path, is_wiki=True), before_move.target.key
        )

        def keeps_target(path: str) -> bool:
            after_move = resolve_after(path)
            if works_in_obsidian and not _resolves_to(
                self._after.resolve(moved_source, path, is_wiki=True), key
            ):
                return False
            return (
                after_move is not None
                and _resolves_to(after_move, key)
                and (is_wiki or _is_as_portable(after_move, before_move))
            )

        if keeps_target(path):
            return None
        forms = _candidate_paths(
            path, before_move.mode, key.lstrip("/"), resolve.folder_of(moved_source.key)
        )
        return list(filter(keeps_target, dict.fromkeys(forms)))

    def rewrite(self, source: LinkTarget, body: bytes, links: Sequence[Link]) -> bytes:
        """Return the body with only its paths changed. Raises `Invalid` if a link would break."""
        pieces: list[bytes] = []
        expected = []
        copied = 0
        first_changed = 0
        for start, end, spelling, anchor in links:
            path = spelling.path
            candidates = self.replacement_paths(
                source, path, is_wiki=spelling.syntax is Syntax.WIKI
            )
            if candidates is not None:
                encoded = ((new, text) for new in candidates if (text := spelling.encode_path(new)))
                if (choice := next(encoded, None)) is None:
                    raise self._rewrite_error(source, body, start)
                path, text = choice
                pieces += (body[copied:start], text)
                first_changed, copied = first_changed or start, end
            expected.append((path, anchor))
        if not pieces:
            return body
        rewritten = b"".join((*pieces, body[copied:]))
        # Parse again, since a path can affect the text around it, as when it opens a comment.
        if [(link.spelling.path, link.anchor) for link in extract.find(rewritten)] != expected:
            raise self._rewrite_error(source, body, first_changed)
        return rewritten

    def _after_move(self, target: LinkTarget) -> LinkTarget:
        return target._replace(key=self._new_key) if target.number == self._moved.number else target

    def _rewrite_error(self, source: LinkTarget, body: bytes, offset: int) -> Invalid:
        line = body.count(b"\n", 0, offset) + 1
        return Invalid(
            f"nothing was moved, since the link at line {line:,} of {source.key!r} could not be "
            f"kept after a move to {self._new_key!r}. A wikilink cannot hold # | [ ] ^ ` or "
            "markup, and no link can name a key with an empty, . or .. part: choose another key, "
            "or change that link"
        )


def _resolves_to(resolution: Resolution | None, key: str) -> bool:
    """Whether a link resolved to the key. A link names no language, so any translation counts."""
    return resolution is not None and resolution.target.key == key


def _is_as_portable(after_move: Resolution, before_move: Resolution) -> bool:
    """Whether a link is as portable as before, and has not come to need Obsidian's leniency."""
    return after_move.mode <= before_move.mode and after_move.is_exact >= before_move.is_exact


def _candidate_paths(path: str, mode: MatchMode, key: str, folder: str) -> Iterator[str]:
    """Yield candidate paths to the key, starting with the style of the original path."""
    has_extension = resolve.without_extension(path) != path
    for target in (key if has_extension else resolve.without_extension(key), key):
        relative = resolve.relative_path(target, folder)
        if path.startswith("/"):
            yield f"/{target}"
        elif resolve.has_dot_prefix(path):
            yield resolve.with_dot_prefix(relative)
        elif mode is MatchMode.FROM_SOURCE:
            yield relative
        elif mode is MatchMode.BY_SUFFIX or "/" not in path:
            yield "/".join(target.split("/")[-path.count("/") - 1 :])
        yield from (target, resolve.with_dot_prefix(relative))


def _rebase(path: str, old_key: str, new_key: str, *, is_wiki: bool) -> str | None:
    """Return a relative path to a non-document as seen from the source's new folder, or None."""
    old, new = resolve.folder_of(old_key), resolve.folder_of(new_key)
    if old == new or path.startswith("/") or (is_wiki and not resolve.has_dot_prefix(path)):
        return None
    target = resolve.join(old, path)
    if resolve.join(new, path) == target:
        return None
    rebased = resolve.relative_path(target, new) + ("/" if path.endswith("/") else "")
    return resolve.with_dot_prefix(rebased) if is_wiki or path.startswith("./") else rebased
