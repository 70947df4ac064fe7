"""Callouts, admonitions and tabs, in each dialect's syntax, as one form of HTML."""

import re
from html import escape
from typing import NamedTuple

from storage.rendering.placeholders import MARK

TAB, TABS, DEFINITION = "tab", "tabs", "definition"

_FAMILIES = {
    "note": "note info todo primary secondary seealso highlight",
    "abstract": "abstract summary tldr",
    "tip": "tip hint",
    "success": "success check done new",
    "question": "question help faq",
    "warning": "warning warn attention",
    "danger": "danger error caution failure fail missing bug",
    "example": "example important",
    "quote": "quote cite details",
}
CALLOUT_FAMILIES = {kind: name for name, kinds in _FAMILIES.items() for kind in kinds.split()}
"""The kinds of callout, each with the one whose color and icon it has."""

_CALLOUT_TAGS = ("admonition", "alert", "aside", "callout", "hint", "notice", "pageinfo")
_FOLDED_TAGS = (
    "accordion",
    "collapse",
    "collapsible",
    "details",
    "expand",
    "expandable",
    "spoiler",
)
_TAB_GROUP_TAGS = ("code-group", "codegroup", "tabpane", "tabs")
_FENCE = re.compile(r"[:/]++[ \t]*+(?:\{\.?(?:callout-)?)?([\w-]*+)[ \t|}]*+(?:\[(.*)\]|([^{]*))")
_TAG_NAME = re.compile(r"(?:#\+BEGIN_|[{<%\s-]*+)(?:[\w-]++/)*+([\w-]++)")
_ARGUMENT = re.compile(r"""(?:([\w-]++)=)?(?:"([^"]*+)"|'([^']*+)'|([^\s"'<>{}%=]++))""")
_STRUCTURE = re.compile(
    r"<(?P<closes>/)?(?P<name>blockquote|li)>"
    rf"(?:\n<p>\[!(?P<own>{MARK})?(?P<kind>[^\]\n|<]++)(?:\|[^\]\n<]*+)?\](?P<fold>[+-]?)"
    r"(?P<title>[^\n]*?)(?:(?P<ends></p>)|<br />)?\n)?|<(?P<other>blockquote|li) "
)
_EMPTY_LIST = re.compile(r"<ul>\s*+</ul>")


class Container(NamedTuple):
    kind: str
    title: str = ""
    """The title as HTML. A callout without one shows its kind."""
    fold: str = ""
    """`-` if it starts folded, and `+` if it can be folded."""

    @property
    def opening(self) -> str:
        if self.kind in (TABS, DEFINITION):
            return f'<div class="md-{self.kind}">'
        title = self.title.strip() or escape(self.kind.replace("-", " ").capitalize())
        if self.kind == TAB:
            return f'<div class="md-tab"><p class="md-title">{title}</p>'
        attributes = f'class="md-callout" data-callout="{CALLOUT_FAMILIES.get(self.kind, "note")}"'
        if not self.fold:
            return f'<div {attributes}><p class="md-title">{title}</p>'
        state = " open" * (self.fold == "+")
        return f'<details {attributes}{state}><summary class="md-title">{title}</summary>'

    @property
    def closing(self) -> str:
        return "</details>" if self.fold and self.kind not in (TAB, TABS, DEFINITION) else "</div>"

    def around(self, html: str) -> str:
        return self.opening + html + self.closing


def from_tag(tag: str) -> Container | None:
    """Read the opening tag of a shortcode, a component or a `:::` fence. Its title is Markdown."""
    if fence := _FENCE.match(tag):
        name, title = fence[1].lower(), fence[2] or fence[3] or ""
        arguments = arguments_of(tag[fence.end(1) :]) if '="' in tag else {"title": title}
    elif found := _TAG_NAME.match(tag):
        name, arguments = found[1].lower(), arguments_of(tag[found.end() :])
    else:
        return None
    title = next(filter(None, map(arguments.get, ("title", "label", "header", "summary"))), "")
    if name in _TAB_GROUP_TAGS:
        return Container(TABS)
    if name in (TAB, "tabitem"):
        unnamed = map(arguments.get, ("", "name", "tabname", "value", "lang"))
        return Container(TAB, title or next(filter(None, unnamed), ""))
    if name in _FOLDED_TAGS:
        return Container("details", title or arguments.get("", ""), "-")
    if name in _CALLOUT_TAGS:
        kinds = (arguments.get(key, "").lower() for key in ("type", "color", "style", "kind", ""))
        kind = next((kind for kind in (*kinds, name) if kind in CALLOUT_FAMILIES), "note")
        return Container("note" if kind in ("primary", "secondary") else kind, title)
    return Container(name, title) if name in CALLOUT_FAMILIES else None


def arguments_of(text: str) -> dict[str, str]:
    """Return a tag's arguments by their names in lower case. The first unnamed one has ""."""
    arguments: dict[str, str] = {}
    for name, *values in _ARGUMENT.findall(text):
        arguments.setdefault(name.lower(), "".join(values))
    return arguments


def as_list_item(kind: str, fold: str, title: str) -> str:
    """Write the first line of a list item that `convert_blocks` will turn into a container."""
    return f"+   [!{MARK}{kind}]{fold} {title}"


def convert_blocks(html: str) -> str:
    """Turn each quote that starts with `[!kind]`, and each marked list item, into a container."""
    closings: dict[str, list[str]] = {"blockquote": [], "li": []}

    def convert(tag: re.Match[str]) -> str:
        name = tag["name"] or tag["other"]
        if tag["closes"]:
            rest = tag[0].removeprefix(f"</{name}>")
            return closings[name].pop() + rest if closings[name] else tag[0]
        if not tag["kind"] or (name == "li" and not tag["own"]):
            closings[name].append(f"</{name}>")
            return tag[0]
        container = Container(tag["kind"].strip().lower(), tag["title"], tag["fold"])
        before, after = ("</ul>", "<ul>") if name == "li" else ("", "")
        closings[name].append(container.closing + after)
        return before + container.opening + ("" if tag["ends"] else "<p>")

    return _EMPTY_LIST.sub("", _STRUCTURE.sub(convert, html))
