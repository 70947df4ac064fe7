"""The tool that shows a collection's folders and keys as a compact tree."""

from mddbd.operations import browse
from mddbd.tools.budget import NEXT_PAGE_HINT, Json, mark_truncated
from mddbd.tools.presenters import key_label, without_none
from mddbd.tools.spec import ToolSpec


def _present(request: object, result: browse.FolderListing, budget: int) -> Json:
    """Present a tree, which the operation has already cut to the budget."""
    translations = result.translations or {}
    tree: Json = {}
    for folder in result.folders:
        prefix, count = folder.key_prefix, folder.document_count
        names = [
            key_label(name, translations.get(prefix + name, ())) for name in folder.names or ()
        ]
        tree[prefix] = [count, *names] if names else count
    page = without_none({"tree": tree, "next_offset": result.next_offset, "hint": result.hint})
    return mark_truncated(page, NEXT_PAGE_HINT) if result.next_offset else page


BROWSE_DOCUMENTS = ToolSpec(
    name="browse_documents",
    title="Browse folders",
    description=(
        "Show a collection's tree: each folder's document count, then its file names. A key "
        "is folder + name."
    ),
    operation=browse.browse_documents,
    present=_present,
    defaults={"as_tree": True},
    listed={
        "collection": "",
        "key_prefix": "Such as guides/.",
        "depth": "Default: as deep as fits.",
        "offset": "",
    },
)
