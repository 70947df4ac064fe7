"""The toolset `bulk`: many documents or whole files, at once or as a job."""

from typing import Any

from mddbd.operations import jobs
from mddbd.operations.documents import write
from mddbd.operations.transfer import export, imports, upload
from mddbd.tools import collections, documents
from mddbd.tools.spec import ToolSpec

TOOLS: tuple[ToolSpec[Any, Any], ...] = (
    ToolSpec(
        name="add_documents_batch",
        description=(
            "Add or replace many documents in one commit. The good ones go in although others fail."
        ),
        operation=write.add_batch,
        present=documents.counts,
        destructive=True,
        is_long=True,
        required=("documents",),
        unlisted=("documents.save_revision",),
    ),
    ToolSpec(
        name="delete_documents_batch",
        description="Delete many documents in one commit. restore_revision brings one back.",
        operation=write.delete_batch,
        present=documents.counts,
        destructive=True,
        is_long=True,
        hidden=("purge",),
    ),
    ToolSpec(
        name="ingest_documents",
        description=(
            "Add or replace many scraped pages in one commit. Each gains its source as meta, and "
            "takes its key from its URL if it has none."
        ),
        operation=imports.ingest_documents,
        present=documents.counts,
        destructive=True,
        idempotent=False,
        is_long=True,
        required=("documents",),
        unlisted=(
            "documents.extract_frontmatter",
            *("options.skip_embeddings", "options.skip_fts", "options.skip_webhooks"),
            "options.save_revision",
        ),
    ),
    ToolSpec(
        name="upload_file",
        description=(
            "Store a base64 file: Markdown or text as it is, YAML or a log in a code fence, and "
            "HTML, PDF, DOCX, ODT, RTF or LaTeX converted to Markdown."
        ),
        operation=upload.upload_file,
        present=collections.uploaded,
        destructive=True,
        idempotent=False,
        is_long=True,
    ),
    ToolSpec(
        name="import_url",
        description=(
            "Fetch a web page or a file, and store it as a document. HTML, PDF, DOCX, ODT, RTF "
            "and LaTeX are converted to Markdown."
        ),
        operation=upload.import_url,
        present=documents.written,
        destructive=True,
        idempotent=False,
        open_world=True,
        is_long=True,
    ),
    ToolSpec(
        name="export_documents",
        description=(
            "Read a whole collection a page at a time, with texts. Pass next_cursor as cursor "
            "until there is none."
        ),
        operation=export.export_documents,
        present=collections.export_page,
        descriptions={"format": "No effect.", "cursor": "The last page's next_cursor."},
        unlisted=("format",),
    ),
    ToolSpec(
        name="bulk_ingest_submit",
        description=(
            "Add or replace many documents in the background. Returns a job at once: follow it "
            "with bulk_ingest_status."
        ),
        operation=jobs.submit_job,
        present=documents.counts,
        destructive=True,
        idempotent=False,
        open_world=True,
        unlisted=("documents.save_revision",),
    ),
    ToolSpec(
        name="bulk_ingest_status",
        description="Say how far a job has got, with its first errors and warnings.",
        operation=jobs.get_job,
        present=documents.counts,
    ),
    ToolSpec(
        name="bulk_ingest_list",
        description="List your jobs, newest first. bulk_ingest_status has each one's errors.",
        operation=jobs.list_jobs,
        present=documents.jobs,
        defaults={"limit": 20},
    ),
    ToolSpec(
        name="bulk_ingest_cancel",
        description="Stop a job that waits or runs. What it has written stays.",
        operation=jobs.cancel_job,
        present=documents.counts,
        destructive=True,
    ),
)
