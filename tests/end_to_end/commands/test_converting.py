"""`mddbd import` on files of other formats, and an install without the extra."""

import subprocess
import sys

import pytest

from tests.support.sample_files import HTML, SCANNED_PAGE, WRITTEN_PAGE, docx, pdf

INTO = ("--collection", "notes")
EXTRA = ("anydoc", "bs4", "lxml", "markdownify", "pdf_inspector", "pylatexenc")
FOLDER = {
    "in/a.md": "# A",
    "in/a.docx": docx(),
    "in/old/Page.HTM": HTML,
    "in/old/cover.pdf": pdf(SCANNED_PAGE, WRITTEN_PAGE, WRITTEN_PAGE),
    "in/old/scan.pdf": pdf(SCANNED_PAGE),
    "in/~$a.docx": "Word's lock",
    "in/photo.png": "not a document",
    "in/.gitignore": "*.tmp.html\nbuild/",
    "in/old/a.tmp.html": HTML,
    "in/build/a.html": HTML,
}


@pytest.mark.needs_extra("convert")
def test_a_folder_is_converted_only_if_asked(workspace):
    workspace.write(FOLDER)
    plain = workspace.json("import", "in", *INTO)
    assert (plain["added"], plain["failed"]) == (1, 0)
    assert "skipped 4 " in plain["warnings"][0]
    (workspace.folder / "in/out.html").symlink_to(workspace.folder / "mddb.db")
    first, again = (workspace.json("import", "in", "--convert", *INTO) for _ in range(2))
    assert (first["added"], again["unchanged"]) == (3, 4)
    assert first["warnings"][0].startswith("old/cover.pdf: what is scanned or drawn on page 1")
    assert first["errors"] == [
        "old/scan.pdf: skipped: it is scanned, or its text is not readable: run it through OCR "
        "first",
        "out.html: skipped: it is a link that leads out of the folder",
    ]
    assert workspace.run("get", "notes", "old/Page.HTM").stdout.startswith(b"# Bees\n")


@pytest.mark.needs_extra("convert")
def test_a_file_that_is_named_is_converted(workspace):
    workspace.write({"a.docx": docx()})
    assert workspace.json("import", "a.docx", *INTO)["added"] == 1
    refused = workspace.run("import", "a.docx", *INTO, MDDB_MAX_UPLOAD_BYTES="10")
    assert refused.returncode == 1
    assert b"MDDB_MAX_UPLOAD_BYTES" in refused.stderr


def test_without_the_extra_other_formats_work_and_the_error_names_it(workspace):
    absent = f"import sys; sys.modules.update(dict.fromkeys({EXTRA}))"
    workspace.write(FOLDER | {"site/sitecustomize.py": absent})
    report = workspace.json("import", "in", "--convert", *INTO, PYTHONPATH="site")
    assert (report["added"], report["failed"]) == (1, 4)
    assert all("needs the `convert` extra" in error for error in report["errors"])


def test_the_daemon_imports_none_of_the_extra():
    code = (
        "import sys, mddbd.cli, mddbd.server.daemon, mddbd.operations.registry; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "storage.convert.pool" in modules
    assert set(modules).isdisjoint(EXTRA)
