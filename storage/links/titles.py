"""Finding documents by the names that people call them: a title, an alias or a file's name."""

from storage.analysis.translations import fold_lang, translation_key
from storage.concurrency import offload_if
from storage.db.engine import Reader
from storage.documents import Document, DocumentRef, derive_title
from storage.links import paths
from storage.links.targets import LinkTarget
from storage.read.documents import DocumentReader
from storage.read.selection import Selection

_MAX_CANDIDATES = 1000
_INLINE_TITLES = 1000


async def find_by_name(
    database: Reader,
    documents: DocumentReader,
    ref: DocumentRef,
    *,
    default_lang: str,
) -> list[Document]:
    """Return the documents that a ref's key names, in key order and without their bodies.

    Case is ignored. A page counts once, in the default language if it has that. Aliases and file
    names are indexed, but titles take a scan of the collection.
    """
    collection, name, lang = ref
    selection = Selection([collection], langs=[lang] if lang else ())
    condition, parameters = await documents.where(selection, reads_meta=True)
    rows = await database.fetch(
        f"""SELECT d.number FROM documents d WHERE {condition} AND d.link_name = ?
        UNION SELECT d.number FROM link_names n CROSS JOIN documents d
        WHERE d.number = n.document AND {condition}
        AND n.collection = ? AND n.name = ? LIMIT {_MAX_CANDIDATES}""",
        (*parameters, paths.file_name(name), *parameters, collection, paths.page_name(name)),
    )
    numbers, folded = {number for (number,) in rows}, _fold(name)
    titles = await database.fetch(
        f"""SELECT d.number, r.heading FROM documents d
        JOIN revisions r ON r.revision = d.revision WHERE {condition} AND r.heading IS NOT NULL
        UNION ALL SELECT d.number, m.value FROM documents d
        JOIN document_meta m ON m.document = d.number
        WHERE {condition} AND m.name IN ('title', 'Title', 'TITLE')""",
        parameters * 2,
    )
    titled = await offload_if(
        len(titles) > _INLINE_TITLES,
        lambda: [number for number, title in titles if _fold(title) == folded],
    )
    numbers.update(titled[:_MAX_CANDIDATES])
    candidates = await documents.by_number(numbers, with_body=False)
    found = [each for each in candidates if folded in _names_of(each)]
    found.sort(key=lambda document: document.ref)
    default = fold_lang(default_lang)
    originals = {_page_of(each) for each in found if fold_lang(each.lang) == default}
    return [
        each for each in found if fold_lang(each.lang) == default or _page_of(each) not in originals
    ]


def _names_of(document: Document) -> set[str]:
    """Return a document's folded names. A key in another case is none, since it is another key."""
    names = list(LinkTarget.from_document(document).aliases)
    if derive_title("", document.meta, None) or document.title != derive_title(
        document.key, {}, None
    ):
        names.append(document.title)
    if paths.is_markdown(document.key):
        path = paths.without_extension(document.key)
        names += (path[len(folder) :] for folder in paths.ancestors(path))
    return set(map(_fold, names)) - {_fold(document.key)}


def _page_of(document: Document) -> str:
    return translation_key(document.key, document.lang)


def _fold(name: str) -> str:
    return " ".join(paths.fold(name).split())
