"""The tool for exact search. Its lines read as those of `grep -n`, under their section's name."""

from collections.abc import Iterator, Sequence

from mddbd.operations import grep
from mddbd.operations.grep import GrepDocument, GrepLine
from mddbd.tools.budget import NEXT_PAGE_HINT, Json, fit_page, mark_truncated
from mddbd.tools.presenters import key_label
from mddbd.tools.spec import ToolSpec
from storage.grep.search import GrepOutput

_RESULT_FIELDS = {GrepOutput.LINES: "matches", GrepOutput.KEYS: "keys", GrepOutput.COUNTS: "counts"}


def _present(request: grep.GrepDocuments, result: grep.GrepResult, budget: int) -> Json:
    summary = result.model_dump(exclude={"documents"}, exclude_none=True)
    items = [
        {"document": document, "value": value}
        for document in result.documents
        for value in (_format_matches(document.lines) if document.lines else [document.count])
    ]

    def build(page: Sequence[Json]) -> Json:
        by_collection: dict[str | None, Json] = {}
        for item in page:
            document: GrepDocument = item["document"]
            by_key = by_collection.setdefault(document.collection, {})
            label = key_label(document.key, [document.lang] if document.lang else ())
            if document.lines:
                by_key.setdefault(label, []).extend(item["value"])
            else:
                by_key[label] = item["value"]
        shape = list if request.output is GrepOutput.KEYS else dict
        groups = {collection: shape(by_key) for collection, by_key in by_collection.items()}
        found = groups.get(None, shape()) if request.collection else groups
        whole = {_RESULT_FIELDS[request.output]: found} | summary
        is_cut = result.next_offset and len(page) == len(items)
        return mark_truncated(whole, NEXT_PAGE_HINT) if is_cut else whole

    return fit_page(build, items, request.offset, budget)


def _format_matches(lines: Sequence[GrepLine]) -> Iterator[list[str]]:
    """Yield each match with its context, and with the name of any section that it enters."""
    entries: list[str] = []
    section, previous, has_match = None, 0, False
    for line in lines:
        if has_match and (not line.is_context or line.line > previous + 1):
            yield entries
            entries, has_match = [], False
        if line.section is not None and line.section != section:
            section = line.section
            if not (line.text.startswith("#") and line.text.strip("# ") == section):
                entries.append(f"# {section}")
        entries.append(f"{line.line}{'-' if line.is_context else ':'}{line.text}")
        previous, has_match = line.line, has_match or not line.is_context
    yield entries


GREP_DOCUMENTS = ToolSpec(
    name="grep_documents",
    title="Grep",
    description=(
        "Find every line with an exact string or a regex, also in code and front matter. "
        'Returns "line:text" by key, under "# section".'
    ),
    operation=grep.grep_documents,
    present=_present,
    listed={
        "pattern": "",
        "collection": "Default: all.",
        "regex": "RE2 syntax.",
        "ignore_case": "",
        "key_prefix": "",
        "glob": "Such as api/**/*.md.",
        "filter": "As in search_documents.",
        "context": "Lines around each match.",
        "output": "",
        "offset": "",
    },
)
