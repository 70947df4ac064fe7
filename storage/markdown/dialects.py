"""The syntax that Markdown dialects add to CommonMark, as tables.

It covers Obsidian, Logseq, Hugo, Jekyll, MkDocs and MDX. Every rule applies to every text, so each
is narrow enough not to match ordinary prose. Syntax that no rule matches stays text.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from storage.markdown.model import BlockKind
from storage.patterns import compile_lazily

CONTAINER_PREFIX = rb"[ \t>]*+(?:(?:[-*+]|\d{1,9}[.)])[ \t]++)?+"
"""The indentation, quote markers and list marker that may come before a block."""

JSX_ATTRIBUTE = rb"\s(?:className=|style=\{)"

_IMAGE_EXTENSION = rb"\.(?i:png|jpe?g|gif|svg|webp|avif)"
_LINE_END = rb"[ \t]*+(?=\n|\Z)"
_BLANK_LINE = rb"\n[ \t>]*+\n"
_NEW_SECTION = rb"%b(?:#{1,6}[ \t]|```)" % _BLANK_LINE
_MODULO = rb"(?<=[\w)] )%%(?= [\w(])"
"""`%%` between two words, which may be an operator and not the start of a comment."""
_CODE_SHORTCODES = (
    rb"(?![\w-]*?(?:tab|group))(?:[a-z]++[-_])?"
    rb"(?:highlight|code|sourcecode|terminal|console|shell|prism|mermaid|plantuml|goat|chart)[\w-]*+"
)
_LOGSEQ_STATE = rb"(?:id:: [0-9a-f-]{36}|(?:collapsed|heading):: (?:true|false|\d))"
_SHORTCODE_BODY = rb"(?:(?!\{\{[<%]|[>%]\}\}).)*+"
_LIQUID_BODY = rb"(?:(?!\{%|-?%\}).)*+"
_BRACES = rb"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
_ATTRIBUTES = rb"""(?:\s(?:[^<>"'{}/]++|"[^"]*+"|'[^']*+'|%b|/(?!>))*+)?""" % _BRACES
_PRICE = rb"[\d.,]++(?:[)|]| (?![-+=<>*/] |\\[a-z]))"
"""What follows a `$` that is a currency's: a number with no operator after it."""
_NOT_IN_MATH = (
    rb"(?<![{^])\*\*|\{%|\{\{[\s<%.-]|</|<br|\]\([^()\s]*?[./#]|\\[-.()*+\[\]]"
    rb"|\s\|\s(?![^$|\n]*?[)}\]])"  # The border of a table's cell, unlike the bar in `P(a | b)`.
)
_LATEX_PARENTHESIS = (
    rb"\\\((?<![\w\\]\\\()(?=(?:[^\\\n^_`\[<*$]|\\[,;{}|])*+"
    rb"(?:(?<=[\w})])[\^_](?:\{|\w\b)|\\[a-z]{2}))"
)
"""A `\\(` with LaTeX after it. Without that, it is an escaped parenthesis in prose."""
_LISTED_ATTRIBUTE = rb"""(?:[#.][^\s{}]++|[\w-]++=(?:"[^"\n]*+"|'[^'\n]*+'|[^\s{}]++))[ ]*+"""


class Action(Enum):
    """What the preprocessor does with the text that a rule matches."""

    REGION = auto()
    """Treat it as one block of the rule's kind, whose inside is not Markdown."""
    TAG = auto()
    """Hide it, and pair it with the opening or closing tag of the same `name`."""
    ATTRIBUTES = auto()
    """Hide it, and take its `#id` as an anchor."""
    INDENTED_CONTAINER = auto()
    """Read the indented lines after it as its content, and not as code."""
    TEXT = auto()
    """Keep it as text, which has no meaning to Markdown."""


class Rule(NamedTuple):
    """One construct of a dialect."""

    prefix: bytes
    """The one or two bytes with which the construct starts."""
    opening: re.Pattern[bytes]
    action: Action
    kind: BlockKind = BlockKind.MARKUP
    closing: bytes | None = None
    """The pattern that ends a region, in which `NAME` stands for the opening's `name` group.

    If its `abort` group matches first, the opening is ordinary text.
    """


def _rule(prefix: bytes, opening: bytes, action: Action) -> Rule:
    return Rule(prefix, compile_lazily(opening, re.S), action)


def _region(prefix: bytes, opening: bytes, kind: BlockKind, closing: bytes | None = None) -> Rule:
    return Rule(prefix, compile_lazily(opening, re.S), Action.REGION, kind, closing)


def _shortcode_region(names: bytes, kind: BlockKind) -> Rule:
    opening = rb"\{\{[<%%]\s*+(?P<name>%b)(?![\w/-])%b[>%%]\}\}" % (names, _SHORTCODE_BODY)
    # Many such shortcodes can also stand alone, and a later one's closing tag is not theirs.
    closing = rb"\{\{[<%]\s*+(?:/\s*+NAME\s*+[>%]\}\}|(?P<abort>NAME(?![\w/-])))"
    return _region(b"{{", opening, kind, closing)


def _liquid_region(names: bytes, kind: BlockKind) -> Rule:
    opening = rb"\{%%-?\s*+(?P<name>%b)\b%b-?%%\}" % (names, _LIQUID_BODY)
    return _region(b"{%", opening, kind, rb"\{%-?\s*+endNAME\s*+-?%\}")


def _fenced_container(mark: bytes) -> tuple[Rule, Rule]:
    fence = rb"(?P<name>%b{3})%b*+" % (mark, mark)
    title = rb"[ \t]*+(?:\{|(?P<title>[A-Za-z][^\n{]*+))[^\n]*+"
    return (
        _rule(mark, fence + rb"(?P<closes>)" + _LINE_END, Action.TAG),
        _rule(mark, fence + title, Action.TAG),
    )


LINE_RULES = (
    # Display math.
    _region(b"$", rb"\$\$(?!\$)", BlockKind.MATH, rb"\$\$|(?P<abort>%b)" % _NEW_SECTION),
    _region(b"\\", rb"\\\[" + _LINE_END, BlockKind.MATH, rb"\\\]|(?P<abort>%b)" % _NEW_SECTION),
    _region(
        b"\\",
        rb"\\begin\{(?P<name>(?:equation|align|aligned|gather|multline|eqnarray)\*?)\}",
        BlockKind.MATH,
        rb"\\end\{NAME\}|(?P<abort>%b)" % _NEW_SECTION,
    ),
    # Logseq's blocks.
    _region(b"#", rb"#\+BEGIN_(?P<name>SRC|QUERY|EXAMPLE)\b", BlockKind.CODE, rb"#\+END_NAME"),
    _region(b"#", rb"#\+BEGIN_COMMENT\b", BlockKind.COMMENT, rb"#\+END_COMMENT"),
    _rule(b"#", rb"#\+(?:BEGIN|(?P<closes>END))_(?P<name>[A-Z]++)" + _LINE_END, Action.TAG),
    # The state that Logseq keeps under a bullet.
    _region(b"", _LOGSEQ_STATE + _LINE_END, BlockKind.MARKUP),
    _region(b":", rb":LOGBOOK:(?:\s++(?:CLOCK:|\* State )[^\n]*+)*+\s++:END:", BlockKind.MARKUP),
    # MkDocs: admonitions, tabs, definition lists, abbreviations and snippets.
    _rule(b"!", rb"!!![ \t]*+(?=[A-Za-z\"])", Action.INDENTED_CONTAINER),
    _rule(b"?", rb"\?\?\?\+?[ \t]*+(?=[A-Za-z\"])", Action.INDENTED_CONTAINER),
    _rule(b"=", rb"===[!+]{0,2}[ \t]++(?=[\"'])", Action.INDENTED_CONTAINER),
    _rule(b":", rb":[ \t]++(?=\S)", Action.INDENTED_CONTAINER),
    _region(b"*", rb"\*\[(?P<label>[^\]\n]++)\]:[^\n]*+", BlockKind.DEFINITION),
    _region(b"-", rb"-++8<-++[ \t]++\"[^\"\n]++\"" + _LINE_END, BlockKind.MARKUP),
    # Fenced containers: `:::note` in Docusaurus and Pandoc, and `/// note` in MkDocs.
    *_fenced_container(b":"),
    *_fenced_container(b"/"),
    # MDX imports and exports.
    _region(
        b"i",
        rb"(?<![^\n])import\s(?:(?:\{[^{}]*+\}|[\w*, ])+?\sfrom\s)?"
        rb"(['\"])(?:(?P<link>[^'\"\n]+\.mdx?|(?:\.|@site/)[^'\"\n]+%b)|[^'\"\n]++)\1;?%b"
        % (_IMAGE_EXTENSION, _LINE_END),
        BlockKind.MARKUP,
    ),
    _region(
        b"e",
        rb"(?<![^\n])export (?:const \w++ =|(?:default )?function \w*+\(|default \w++;|\{)"
        rb"[^\n]*+(?:\n(?![ \t]*+\n)[^\n]++)*+",
        BlockKind.MARKUP,
    ),
)
"""The constructs that start a line. The first rule that matches applies."""

INLINE_RULES = (
    # Comments.
    _region(b"<", rb"<!--", BlockKind.COMMENT, rb"-->"),
    _region(b"%", rb"(?<!\S)(?!%b)%%%%(?=\s)" % _MODULO, BlockKind.COMMENT, rb"%%"),
    _region(b"%", _MODULO, BlockKind.COMMENT, rb"%%%%|(?P<abort>%b)" % _NEW_SECTION),
    _region(b"%", rb"%%(?=[^\n]*?%%)", BlockKind.COMMENT, rb"%%"),
    _region(b"%", rb"(?<!\S)%%(?=\S[^\n%]*+\n)", BlockKind.COMMENT, rb"%%(?=\s|\Z)|(?P<abort>%%)"),
    _rule(b"{/", rb"\{/\*[ ]*+#[^\s*]++[ ]*+\*/\}", Action.ATTRIBUTES),
    _region(b"{/", rb"\{/\*", BlockKind.COMMENT, rb"\*/\}"),
    _region(b"{{", rb"\{\{/\*", BlockKind.COMMENT, rb"\*/\}\}"),
    _region(b"{:", rb"\{::comment\}", BlockKind.COMMENT, rb"\{:/(?:comment)?\}"),
    _shortcode_region(b"comment", BlockKind.COMMENT),
    _liquid_region(b"comment", BlockKind.COMMENT),
    # Code and math in templates.
    _shortcode_region(_CODE_SHORTCODES, BlockKind.CODE),
    _region(b"<%", rb"<%[-_]?\*", BlockKind.CODE, rb"[-_]?%>"),  # A script of Obsidian's Templater.
    _shortcode_region(b"katex|math", BlockKind.MATH),
    _liquid_region(b"highlight|codeblock|code|mermaid|plantuml", BlockKind.CODE),
    _region(
        b"$",
        rb"\$\$(?!\$)",
        BlockKind.MATH,
        rb"\$\$|(?P<abort>%b|\n#++ |`|\]\(| \| )" % _BLANK_LINE,
    ),
    # Inline math, by Pandoc's rule. Prices, shell variables and what is surely markup rule it out.
    _rule(
        b"$",
        rb"(?<![\w$])\$(?![\s$'),;:]|\\\|\^|\|[\s$]|\{(?![^{}$\n]*?\\|\})|%b)" % _PRICE
        + rb"(?:(?!%b)[^$`\"\n])++(?<![\s\\({])\$(?:(?=th\b)|(?![\w${]|\\\{))" % _NOT_IN_MATH,
        Action.TEXT,
    ),
    _rule(b"$`", rb"\$`[^`$\n]++`\$(?![\w$])", Action.TEXT),  # GitHub's and GitLab's inline math.
    _rule(b"\\(", rb"%b(?:[^\\`\n]|\\[^-.()*+\n])++\\\)" % _LATEX_PARENTHESIS, Action.TEXT),
    # Hugo's shortcodes, Liquid's tags, and template expressions.
    _rule(
        b"{{",
        rb"\{\{[<%%]\s*+(?P<closes>/)?\s*+(?P<name>\w[\w./-]*+)%b[>%%]\}\}" % _SHORTCODE_BODY,
        Action.TAG,
    ),
    _rule(b"{%", rb"\{%%-?\s*+(?P<closes>end)?(?P<name>\w++)%b-?%%\}" % _LIQUID_BODY, Action.TAG),
    _region(
        b"{{",
        rb"\{\{-?\s*+(?=(?:site|page|include)\.|[^{}\n]*?_url\b)[^{}\n]*+\}\}",
        BlockKind.MARKUP,
    ),
    _rule(b"{{", rb"\{\{[^{}\[\]`\n]*+\}\}", Action.TEXT),
    # Attribute lists.
    _rule(
        b"{:",
        rb"\{:(?:(?::options)?[ ]*+(?:%b)++[a-z ]*+/?|:?/?[a-z_]++[ ]*+|/)\}" % _LISTED_ATTRIBUTE,
        Action.ATTRIBUTES,
    ),
    _rule(
        b"{",
        rb"(?:(?<=[)\]])|(?=\{[ ]*+(?:#|\.[A-Za-z]|id=|class=)))\{[ ]*+(?:%b)++\}"
        % _LISTED_ATTRIBUTE,
        Action.ATTRIBUTES,
    ),
    _region(b"{-", rb"(?<= )\{-\}" + _LINE_END, BlockKind.MARKUP),  # Pandoc's unnumbered heading.
    # MDX components, and HTML elements whose attributes show that they contain Markdown.
    _rule(
        b"<",
        rb"(?<!\]\()(?<!\]: )"  # There, angle brackets are around a link's destination.
        rb"<(?P<closes>/)?(?P<name>(?P<component>[A-Z][A-Z\d]*+[a-z][\w.]*+))%b/?>" % _ATTRIBUTES,
        Action.TAG,
    ),
    _rule(b"<", rb"<(?P<name>[a-z]++)(?=[^<>]*?\smarkdown\b)%b>" % _ATTRIBUTES, Action.TAG),
    _rule(
        b"<", rb"<(?P<name>a|img|source|video)(?=[^<>]*?=\{[^{%%])%b/?>" % _ATTRIBUTES, Action.TAG
    ),
    _rule(b"<d", rb"<(?P<name>div)(?=[^<>]*?%b)%b/?>" % (JSX_ATTRIBUTE, _ATTRIBUTES), Action.TAG),
)
"""The constructs that can start anywhere outside code. The first rule that matches applies."""

LINE_TRIGGER = (
    rb"```|~~~|\$\$|\\[\[b]|#\+|!!!|\?\?\?|===|:|///|\*\[|-++8<|import |export "
    rb"|id::|collapsed::|heading::"
)
INLINE_TRIGGER = (
    rb"\{[{%:/#. a-z-]|%%|\$(?:\$|[^$\n]++\$)"
    rb"|<(?:!--|%|/?[A-Z]|[a-z]++\s[^<>]*?(?:\bmarkdown\b|className=|=\{))"
    rb"|" + _LATEX_PARENTHESIS
)
"""Every rule's text starts with one of the triggers, so that other text is skipped quickly."""


def _names(words: str) -> frozenset[bytes]:
    return frozenset(words.encode().split())


ENCLOSING_TAGS = _names(
    """::: /// a accordion accordiongroup admonition alert aside blockquote callout capture card
    cardgroup caution check collapse collapsible danger details dd expand expandable figure
    hint important info li note notice quote spoiler summary tab tabitem table tabpane tabs
    tip warning"""
)
"""The elements, components and template tags inside which a heading starts no section.

Other tags, such as `<div>`, only wrap parts of a page.
"""

CODE_TAGS = _names("code codeblock kbd pre samp textarea tt")
"""The elements whose content has no links or tags."""

UNSEEN_TAGS = _names("rp rt script style template")
"""The elements whose content is not indexed. A ruby annotation would split the word under it."""

WORD_JOINING_TAGS = _names(
    """a abbr b bdi bdo big cite code data del dfn em font i ins kbd mark q rb rp rt ruby s samp
    small span strike strong sub time tt u var wbr"""
)
"""The elements that can style part of a word. Every other tag separates words."""

HTML_TAGS = (
    WORD_JOINING_TAGS
    | CODE_TAGS
    | UNSEEN_TAGS
    | _names(
        """address article aside audio blockquote body br button caption center dd details div dl
        dt figcaption figure footer h1 h2 h3 h4 h5 h6 head header hr html img li main nav ol p
        picture section summary sup svg table tbody td tfoot th thead tr ul video"""
    )
)
"""The elements that are markup even with no attributes. An unknown `<name>` stays text."""

BLOCK_TAGS = _names(
    """article aside blockquote center dd details div dl dt figcaption figure footer h1 h2 h3 h4
    h5 h6 header hr iframe li main nav ol p section summary table tbody td th thead tr ul"""
)
"""The common elements that start one of CommonMark's HTML blocks, whatever follows on the line."""

BRANCH_TAGS = _names("else elsif when")
"""The Liquid tags that start another branch of one of the `BRANCHING_TAGS`."""
BRANCHING_TAGS = _names("case for if unless")

HEADING_TAGS = _names("h1 h2 h3 h4 h5 h6")

TITLED_TAGS = _names("details expand tab")
"""The shortcodes whose unnamed argument is a title that a reader sees."""

LINK_ATTRIBUTES = _names("href to link url relref")
EMBED_ATTRIBUTES = _names("src poster")
IMAGE_ATTRIBUTES = _names("image image_path img srcset")
"""The attributes in which each `IMAGE_PATH` is an embedded image. Other values are no files."""
IMAGE_PATH = compile_lazily(rb"(?<![^\s,\"'=])[^\s,\"'=]+%b(?=[\s,]|\Z)" % _IMAGE_EXTENSION)
TEXT_ATTRIBUTES = _names("alt caption content description header label subtitle summary text title")
"""The attributes of a component or a template tag that a reader sees."""

LINK_TEMPLATES = _names("ref relref link post_url")
"""The template tags that expand to a page's URL."""

DRAWING_LANGUAGES = frozenset(("compressed-json", "excalidraw", "tldraw", "handdrawn-ink"))
"""The languages of fenced code that is a drawing's data, which a reader never sees as text."""

DRAWING_JSON = compile_lazily(rb'\s*+\{\s*+"type": ?"excalidraw"')
"""The start of a drawing's data in fenced code of any language."""

CODE_TITLE = compile_lazily(rb'[^\n]*?\btitle="([^"\n]++)"')
"""The opening fence of a code block with a title, in Docusaurus and MkDocs."""

ICON = compile_lazily(rb":(?:material|fontawesome|octicons|simple)-[a-z\d-]++:")
"""An icon of Material for MkDocs."""

ATTRIBUTE_LINE = compile_lazily(
    rb"(?:[ \t]*+(?:\{:[^{}\n]*+\}|%b)[ \t]*+(?:\n|\Z))++" % _LOGSEQ_STATE
)
"""A line, or several, with the attributes of the block above, as kramdown and Logseq write them."""

MARKER_COMMENT = compile_lazily(
    rb"(?i)<!--\s*+(?:(?:begin|start|(?P<closes>end|stop))[ _:-]++(?P<name>[\w-]++)[^\n]*"
    rb"|(?P<prefix>[\w-]{1,64}?)[ _:-](?:begin|start|(?P<ends>end|stop))\b[^\n]*)-->"
)
"""A comment that starts or ends a region for a tool, as `<!-- BEGIN_TF_DOCS -->` does."""

ANCHOR_LINES = compile_lazily(
    rb"""(?:\s*+<(?:a|span|div) (?:id|name)=[^<>]*?(?:/>|>\s*+</\w++>))++\s*+""", re.I
)
"""Lines with nothing but empty HTML anchors."""

CLOSING_SHORTCODE = compile_lazily(rb"\s*+\{\{[<%]\s*+/\w")
"""The end of a Hugo shortcode. Unindented lines inside one do not end the list item around it."""

ADMONITION_FENCE = "ad-"
"""The start of the language of a fence that holds Markdown, in Obsidian's Admonition plugin."""

OUTLINE_ITEM = compile_lazily(rb" *+\t[\t ]*+- ")
"""A nested bullet in Logseq, which indents with tabs and may have no parent bullet."""

INCLUDED_DEFINITIONS = compile_lazily(
    rb"(?:\{%-? *+include(?:_relative)?|-++8<-++) [^\n]*?\b(?:links|refs|abbr)"
)
"""A line that includes a file whose name shows that it holds link definitions or abbreviations."""

SETTINGS_COMMENT = compile_lazily(rb"\s*+%%\s*+[\w-]++:settings\b")
"""The start of a comment in which a plugin, such as Obsidian's Kanban, keeps a note's settings."""
