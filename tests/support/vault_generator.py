"""Generated vaults, and a reference link resolver that shares no code with the product.

A note is made of fixed text and of slots for paths. Reading it back by that pattern needs no
Markdown parser, and fails if any byte outside a slot has changed.
"""

import posixpath
import re
import unicodedata
from dataclasses import dataclass
from urllib.parse import quote, unquote

FOLDERS = ["", "", "a/", "b/", "a/b/", "b/a/", "My Notes/", "My Notes/été/", "日記/"]
NAMES = ["Note", "Note", "note", "index", "To do", "Café", "会議", "v1.2", "Q&A (50%)", "it's"]

PATHS = {"wiki": r"[^\[\]|#\r\n]+?", "bare": r"[^\s()<>#]+", "angled": r"[^<>#\r\n]+"}
# `@` stands for the path, and `$` for a number that no other link has.
LINKS = [
    ("wiki", "See [[@]]."),
    ("wiki", "Déjà vu: [[@|an alias]]"),
    ("wiki", "- [[@#Part one]] and `code`"),
    ("wiki", "> [[@#Part one|both]]"),
    ("wiki", "![[@]]"),
    ("wiki", "![[@#^block]]"),
    ("wiki", "| a | b |\n|---|---|\n| [[@\\|alias]] | c |"),
    ("wiki", "## About [[@]]"),
    ("bare", "[text](@)"),
    ("bare", "[*é* `](x)` [b]](@#part-one 'A title')"),
    ("bare", "[![badge](https://example.com/b.svg)](@)"),
    ("bare", '![embed](@ "Note.md")'),
    ("bare", "[text][r$] and [r$]\n\n[r$]: @"),
    ("bare", '[r$][]\n\n[r$]:\n  @#part-one "A title"'),
    ("angled", "[text](<@>)"),
    ("angled", "[r$]\n\n[r$]: <@#Part one>"),
]
CODE = [
    "`@`",
    "`` ` @ ``",
    "Use <code>@</code> here.",
    "```md\n@\n```",
    "~~~\n\n@\n\n~~~",
    "Indented:\n\n    @",
    "> ```\n> @\n> ```",
    "<pre>\n\n@\n</pre>",
    "<!-- @ -->",
]
NON_DOCUMENT_LINKS = [
    "[x](https://example.com/@)",
    "[x]({{mirror}}/@)",
    "[[{{folder}}/@]]",
    "\\[[@]]",
]


@dataclass
class Note:
    text: str
    pattern: str
    styles: list

    def links(self, text):
        """Return the line, style and path of each link in a later text of this note."""
        found = re.fullmatch(self.pattern, text)
        assert found, f"more than paths changed:\n{self.text}\n{text}"
        return [
            (text.count("\n", 0, found.start(n)) + 1, style, _decode_path(found[n], style))
            for n, style in enumerate(self.styles, 1)
        ]


def random_key(random):
    return f"{random.choice(FOLDERS)}{random.choice(NAMES)}.md"


def generate(random, size):
    keys = []
    while len(keys) < size:
        if is_free(key := random_key(random), keys):
            keys.append(key)
    return {key: _note(random, key, keys) for key in keys}


def is_free(key, keys):
    """Return whether `key` is unused, ignoring case as most desktop file systems do."""
    return _fold(key) not in map(_fold, keys)


def destination(source, style, path, keys):
    """Return the key that a link leads to, by the rules in the manual."""
    by_path = {_fold(key): key for key in keys}
    wanted = _fold(path if path.lower().endswith(".md") else f"{path}.md")
    folder = posixpath.dirname(_fold(source))
    joined = posixpath.normpath(posixpath.join(folder, wanted)).lstrip("/")
    beside = by_path.get(joined)
    if not beside and style != "wiki" and wanted != _fold(path):
        beside = by_path.get(f"{joined.removesuffix('.md')}/index.md")
    if wanted.startswith(("/", "./", "../")) or (beside and style != "wiki"):
        return beside
    if wanted in by_path:
        return by_path[wanted]
    ending = [candidate for candidate in by_path if candidate.endswith(f"/{wanted}")]
    ending.sort(key=lambda candidate: (not candidate.startswith(f"{folder}/"), len(candidate)))
    tied = [
        by_path[candidate]
        for candidate in ending
        if (candidate.startswith(f"{folder}/"), len(candidate))
        == (ending[0].startswith(f"{folder}/"), len(ending[0]))
    ]
    same_case = [key for key in tied if key.endswith((path, f"{path}.md"))]
    return min(same_case or tied, default=None)


def _note(random, key, keys):
    blocks = ["# Part one", "A paragraph. ^block"]
    slots = []
    for number in range(random.randint(2, 8)):
        style, template = random.choice(LINKS)
        blocks.append(template.replace("$", str(number)).replace("@", "\0"))
        slots.append((style, _encode_path(random, _path(random, key, keys), style)))
        decoy = quote(_path(random, key, keys))
        if random.random() < 0.6:
            link = random.choice([f"[[{unquote(decoy)}]]", f"[x]({decoy})"])
            blocks.append(random.choice(CODE).replace("@", link))
        else:
            blocks.append(random.choice(NON_DOCUMENT_LINKS).replace("@", decoy))
    layout = "\n\n".join(blocks) + "\n"
    if random.random() < 0.3:
        layout = f'---\ntitle: Été\nup: "[[\0]]"\n---\n{layout}'
        slots.insert(0, ("wiki", _path(random, key, keys)))
    layout = random.choice(["", "", "\ufeff"]) + layout.replace("\n", random.choice(["\n", "\r\n"]))

    text, *rest = layout.split("\0")
    pattern = re.escape(text)
    for (style, path), fixed in zip(slots, rest, strict=True):
        text += path + fixed
        pattern += f"({PATHS[style]}){re.escape(fixed)}"
    return Note(text, pattern, [style for style, _ in slots])


def _path(random, source, keys):
    key = random.choice(keys) if random.random() < 0.9 else random_key(random)
    relative = posixpath.relpath(f"/{key}", posixpath.dirname(f"/{source}"))
    name, ending = posixpath.basename(key), "/".join(key.split("/")[-2:])
    path = random.choice([name, name, ending, key, f"/{key}", relative, f"./{relative}"])
    path = random.choice([path, path, path.lower(), unicodedata.normalize("NFD", path)])
    return random.choice([path, path.removesuffix(".md")])


def _encode_path(random, path, style):
    if style == "wiki":
        return path
    if random.random() < 0.3:
        return quote(path)
    return re.sub("[% ()]" if style == "bare" else "%", lambda found: quote(found[0]), path)


def _decode_path(path, style):
    return path if style == "wiki" else unquote(path)


def _fold(path):
    return unicodedata.normalize("NFC", path).lower()
