"""A part of a document, or its outline, as `get_document` returns it."""

from mddbd.operations.documents.reading import Excerpt, GetDocument
from mddbd.tools.results.budget import Json, marked, most_that_fit, present, size_of
from mddbd.tools.results.documents import clipped, in_full


def excerpt(request: GetDocument, result: Excerpt, budget: int) -> Json:
    frame = in_full(result, budget) | present(
        {
            "section": result.section and clipped(result.section),
            "start_line": result.start_line,
            "end_line": result.end_line,
            "total_lines": result.total_lines,
            "hint": result.hint,
        }
    )
    headings = [dict(each) | {"heading": clipped(each.heading)} for each in result.outline or ()]
    if result.content_md is None:
        return _outline(frame, headings, result.next_line, budget)
    text = result.content_md
    if len(text) <= budget and size_of(whole := frame | {"content_md": text}) <= budget:
        return whole
    if headings:
        frame = _with_guide(frame, headings, result.outline_depth, budget)
    return _first_part(frame, text, request.start_column or 1, budget)


def _outline(frame: Json, headings: list[Json], next_line: int | None, budget: int) -> Json:
    def page(count: int) -> Json:
        line = headings[count]["start_line"] if count < len(headings) else next_line
        listed = frame | {"outline": headings[:count]}
        if line is None:
            return listed
        cut = listed | {"end_line": line - 1, "next_line": line}
        return marked(cut, "the outline is cut: call again with next_line as start_line")

    return page(max(1, most_that_fit(len(headings), page, budget)))


def _with_guide(frame: Json, headings: list[Json], depth: int | None, budget: int) -> Json:
    """The outline of a long text takes a third of the room at most."""
    room = (budget - size_of(frame)) // 3
    count = most_that_fit(len(headings), lambda n: headings[:n], room)
    guided = frame | {"outline": headings[:count]} if count else frame
    if count == len(headings) and depth is None:
        return guided
    return marked(guided, "the outline is partial: outline true gives it all")


def _first_part(frame: Json, text: str, column: int, budget: int) -> Json:
    first = frame["start_line"]
    or_section = ", or name a section" if "outline" in frame else ""

    def whole_lines(length: int) -> Json:
        kept = text[: text.rfind("\n", 0, length) + 1]
        next_line = first + kept.count("\n")
        cut = frame | {"end_line": next_line - 1, "content_md": kept, "next_line": next_line}
        return marked(cut, f"the text is cut: call again with next_line as start_line{or_section}")

    def part_of_a_line(length: int) -> Json:
        cut = frame | {"end_line": first, "content_md": text[:length], "next_line": first}
        return marked(
            cut | {"next_column": column + length},
            "the line is cut: call again with next_line as start_line, and next_column as "
            "start_column",
        )

    longest = min(len(text) - 1, budget)
    if longest < 1:
        return frame | {"content_md": text}
    lines = whole_lines(most_that_fit(longest, whole_lines, budget))
    if lines["content_md"]:
        return lines
    first_line = text[:longest].partition("\n")[0]
    return part_of_a_line(max(1, most_that_fit(len(first_line), part_of_a_line, budget)))
