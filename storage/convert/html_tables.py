"""Reduce the tables of an HTML page to the plain grids that Markdown can hold."""

from bs4 import BeautifulSoup, Tag

_HEADINGS = ["h1", "h2", "h3", "h4", "h5", "h6"]
_ROLES = {"row": "tr", "columnheader": "th", "rowheader": "th", "cell": "td", "gridcell": "td"}
"""The element that each ARIA role of a table's part stands for."""
_TABLE_PARTS = ["thead", "tbody", "tfoot", "tr", "td", "th"]
_MAX_SPAN = 1000
"""The largest `colspan` or `rowspan`. Browsers have the same limit for columns."""


def simplify_tables(page: BeautifulSoup) -> None:
    """Make a grid of each table, whether it is a `<table>` or only has that role."""
    for table in page.find_all("div", role=["table", "grid"]):
        if not table.table:
            table.name = "table"
            for part in table.find_all(role=list(_ROLES)):
                part.name = _ROLES[str(part["role"])]
    for table in page.find_all("table"):
        if table.name == "table":  # An outer table may have turned it into lines.
            _flatten_table(table, page)


def _flatten_table(table: Tag, page: BeautifulSoup) -> None:
    """Rewrite a table as the plain grid that Markdown can hold, each value under its heading.

    A table that is used only for page layout becomes blocks.
    """
    rows = table.find_all("tr")
    if not rows or _is_layout(table, rows):
        parts = [tag for tag in table.find_all(_TABLE_PARTS) if tag.find_parent("table") is table]
        for tag in (table, *parts):
            tag.name = "div"
        return
    for nested in table.find_all("table"):
        _write_rows_as_lines(nested)
    rows = table.find_all("tr")
    grid = _build_grid(rows)
    width = max(map(len, grid))
    body = page.new_tag("table")
    for cells in filter(None, grid):
        row = page.new_tag("tr")
        # Markdown pads a short row, and truncates one that is longer than the first.
        padding = [None] * (0 if body.contents else width - len(cells))
        row.extend([cell or page.new_tag("td") for cell in (*cells, *padding)])
        body.append(row)
    for row in rows:
        row.name = "div"
    table.name = "div"  # This keeps the remaining content, such as the caption.
    table.insert_after(body)


def _is_layout(table: Tag, rows: list[Tag]) -> bool:
    if table.get("role") in ("presentation", "none"):
        return True
    if len(rows) > 1 and len(rows[0].find_all("th", recursive=False)) > 1:
        return False
    is_grid = len(rows) > 1 and len(rows[1].find_all(["td", "th"], recursive=False)) > 1
    # Headings in the first row of a grid only name its columns.
    has_sections = any(row.find(_HEADINGS) for row in (rows[1:] if is_grid else rows))
    return bool(table.table or has_sections or (table.pre and not is_grid))


def _write_rows_as_lines(table: Tag) -> None:
    """Rewrite a table that is inside a cell, where Markdown allows only lines."""
    for row in table.find_all("tr"):
        for number, cell in enumerate(row.find_all(["td", "th"], recursive=False)):
            cell.name = "span"
            cell.insert(0, "; " if number else "")
        row.name = "div"
    table.name = "div"


def _build_grid(rows: list[Tag]) -> list[list[Tag | None]]:
    """Expand the row and column spans, with None for each cell that a span covers."""
    grid = []
    covered_until: dict[int, int] = {}
    for number, row in enumerate(rows):
        cells: list[Tag | None] = []
        for cell in row.find_all(["td", "th"]):
            while covered_until.get(len(cells), 0) > number:
                cells.append(None)
            columns, end = _pop_span(cell, "colspan"), number + _pop_span(cell, "rowspan")
            covered_until |= dict.fromkeys(range(len(cells), len(cells) + columns), end)
            cells += [cell, *[None] * (columns - 1)]
        grid.append(cells)
    return grid


def _pop_span(cell: Tag, name: str) -> int:
    value = str(cell.attrs.pop(name, "")).strip()
    return min(max(int(value[:9]), 1), _MAX_SPAN) if value.isdecimal() else 1
