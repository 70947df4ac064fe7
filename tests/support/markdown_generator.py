"""Generated Markdown that knows where its own headings are."""

from dataclasses import dataclass

from hypothesis import strategies as st

TITLES = ["Setup", "setup", "Setup (2)", "(1)", "A > B", "C#", "Été 🌱", "x" * 300, "x" * 301]
PROSE = [
    ["Words with a [[wiki link|alias]]  "],
    ["- an item", "- 另一个"],
    ["```sh", "# a comment", "", "Setup", "=====", "```"],
    ["~~~", "## Setup", "~~~"],
    ["<div>", "# in HTML", "</div>"],
    ["#hashtag, \ta tab, a \x0c and a \u2028"],
]
FRONT_MATTER = ["---", "# a comment", "title: Setup", "---"]


@dataclass
class Body:
    lines: list[bytes]
    """The lines, with their line endings."""
    first: int
    """The index of the first line after the front matter."""
    headings: list[tuple[int, int, int]]
    """Each heading's level, the index of its first line, and that of the line after it."""
    mark: bytes

    @property
    def text(self):
        return self.mark + b"".join(self.lines)

    def offset(self, index):
        return len(self.mark) + sum(map(len, self.lines[:index]))

    def end_of(self, number):
        """Return the index of the line after a heading's section."""
        level = self.headings[number][0]
        later = (start for other, start, _ in self.headings[number + 1 :] if other <= level)
        return next(later, len(self.lines))


@st.composite
def bodies(draw, line_ends=(["\n"], ["\r\n"], ["\n", "\r\n"])):
    lines = list(FRONT_MATTER) if draw(st.booleans()) else []
    first, headings = len(lines), []
    kinds = st.lists(st.sampled_from(["prose", "hashes", "underlined"]), max_size=8)
    for kind in draw(kinds.filter(lambda kinds: set(kinds) - {"prose"})):
        start, level = len(lines), draw(st.integers(1, 4 if kind == "hashes" else 2))
        if kind == "prose":
            lines += [*draw(st.sampled_from(PROSE)), ""]
            continue
        if kind == "hashes":
            lines.append(f"{'#' * level} {draw(st.sampled_from(['', *TITLES]))}")
        else:
            lines += [draw(st.sampled_from(TITLES)), "===" if level == 1 else "---"]
        headings.append((level, start, len(lines)))
        lines += [""] * draw(st.integers(0, 2))
    ends = st.sampled_from(draw(st.sampled_from(line_ends)))
    ended = [line + draw(ends) for line in lines]
    if draw(st.booleans()):
        while not lines[len(ended) - 1]:
            ended.pop()
        ended[-1] = lines[len(ended) - 1]
    mark = draw(st.sampled_from(["", "\ufeff"])).encode()
    return Body([line.encode() for line in ended], first, headings, mark)
