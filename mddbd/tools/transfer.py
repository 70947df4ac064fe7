"""Tools for import and export: scraped pages, uploaded files, URLs, and whole collections."""

from collections.abc import Sequence

from mddbd.operations.transfer import export, imports, upload
from mddbd.tools.budget import Json, mark_truncated, max_fitting
from mddbd.tools.presenters import document_details, present_batch, present_written, without_none
from mddbd.tools.spec import ToolSpec

_NO_ARCHIVE_WARNING = "format has no effect: for an archive, use POST /v1/export or `mddbd export`"

INGEST_DOCUMENTS = ToolSpec(
    name="ingest_documents",
    title="Ingest documents",
    description=(
        "Add or replace many scraped pages in one commit. Each gets its source as meta, and "
        "takes its key from its URL if it has none."
    ),
    operation=imports.ingest_documents,
    present=present_batch,
    destructive=True,
    idempotent=False,
    long_running=True,
    required=("documents",),
    unlisted=(
        "documents.extract_frontmatter",
        *("options.skip_embeddings", "options.skip_fts", "options.skip_webhooks"),
        "options.save_revision",
    ),
)


def _present_upload(request: object, result: upload.UploadedFile, budget: int) -> Json:
    summary = result.model_dump(exclude={"document"}, exclude_none=True)
    if result.document is None:
        return summary
    return summary | {"document": document_details(result.document, budget // 2)}


UPLOAD_FILE = ToolSpec(
    name="upload_file",
    title="Upload a file",
    description=(
        "Store a base64 file: Markdown or text as it is, YAML or a log in a code fence, and "
        "HTML, PDF, DOCX, ODT, RTF or LaTeX converted to Markdown. An image, audio or video "
        "becomes an attachment, for documents to link to."
    ),
    operation=upload.upload_file,
    present=_present_upload,
    destructive=True,
    idempotent=False,
    long_running=True,
)

IMPORT_URL = ToolSpec(
    name="import_url",
    title="Import a URL",
    description=(
        "Fetch a web page or a file, and store it as a document. HTML, PDF, DOCX, ODT, RTF "
        "and LaTeX are converted to Markdown."
    ),
    operation=upload.import_url,
    present=present_written,
    destructive=True,
    idempotent=False,
    open_world=True,
    long_running=True,
)


def _present_export(
    request: export.ExportDocuments, result: export.ExportPage, budget: int
) -> Json:
    warnings = [_NO_ARCHIVE_WARNING] if request.format == "zip" else None
    notes = {"hint": result.hint, "warnings": warnings}
    documents = [
        document_details(view, budget) | {"content_md": view.content_md}
        for view in result.documents
    ]

    def build(items: Sequence[Json]) -> Json:
        is_truncated = len(items) < len(documents)
        cursor = result.cursors[len(items) - 1] if is_truncated else result.next_cursor
        page = without_none({"documents": items, "next_cursor": cursor} | notes)
        hint = "there are more: call again with next_cursor as cursor"
        return mark_truncated(page, hint) if cursor else page

    if not documents:
        return build(documents)
    count = max_fitting(len(documents), lambda count: build(documents[:count]), budget)
    if count and documents[0]["content_md"] is not None:
        return build(documents[:count])
    without_text = document_details(result.documents[0], budget // 2)
    hint = "its text does not fit in a result: read it with get_document"
    return build([mark_truncated(without_text, hint)])


EXPORT_DOCUMENTS = ToolSpec(
    name="export_documents",
    title="Export documents",
    description=(
        "Read a whole collection a page at a time, with texts. Pass next_cursor as cursor "
        "until there is none."
    ),
    operation=export.export_documents,
    present=_present_export,
    unlisted=("format",),
    defaults={"attachments": False},
    hidden=("attachments",),
)
