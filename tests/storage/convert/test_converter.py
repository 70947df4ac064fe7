"""File conversion, through real worker processes."""

import asyncio

import psutil
import pytest

from storage.convert.formats import SourceFile
from storage.convert.pool import ConversionLimits, Converter
from storage.errors import Failure, Overloaded, TimedOut, TooLarge
from tests.support import sample_files
from tests.support.sample_files import LINK, SCANNED_PAGE, WRITTEN_PAGE, docx, odt, pdf
from tests.support.waiting import eventually

pytestmark = pytest.mark.needs_extra("convert")

BEES = f"""# Bees

Żółć and the [queen]({LINK})

- nurse
- forager

| Hive | Frames |
| --- | --- |
| North | 10 |
"""
PAGE = SourceFile("html", sample_files.HTML)
ENDLESS = SourceFile("tex", rb"\def\a{\a\a\a\a\a\a\a\a\a\a}\a")


@pytest.fixture
async def converter_with():
    converters = []

    def make(max_document_bytes=2**24, **limits):
        converters.append(Converter(ConversionLimits(**limits), max_document_bytes))
        return converters[-1]

    yield make
    for converter in converters:
        await converter.stop_idle_workers()


def workers():
    return [
        child
        for child in psutil.Process().children()
        if "storage.convert.worker" in str(child.cmdline())
    ]


async def test_every_format_keeps_its_structure(converter_with):
    converter = converter_with()
    same = {
        "html": sample_files.HTML,
        "tex": sample_files.TEX,
        "rtf": sample_files.RTF,
        "docx": docx(),
        "odt": odt(),
    }
    for name, data in same.items():
        assert await converter.convert(SourceFile(name, data)) == (BEES, ()), name
    markdown, warnings = await converter.convert(SourceFile("pdf", pdf(WRITTEN_PAGE)))
    assert markdown.startswith("# Bees\n\nA swarm leaves")
    assert "- nurse\n- forager\n" in markdown
    assert "|Hive|Frames|\n|---|---|\n|North|10|\n" in markdown
    assert (markdown.splitlines()[-1], warnings) == (f"- <{LINK}>", ())
    assert len(workers()) == 1
    await converter.stop_idle_workers()
    assert not workers()


async def test_a_power_in_a_pdf_is_kept_or_else_named(converter_with):
    converter, by_chromium = converter_with(), "/Info << /Producer (Skia/PDF m140) >>"
    small, large = (pdf(sample_files.page_with_a_power(n), trailer=by_chromium) for n in (7, 8.3))
    markdown, warnings = await converter.convert(SourceFile("pdf", small))
    assert ("10³ units" in markdown, "<sup>7</sup>" in markdown, warnings) == (True, True, ())
    _, [warning] = await converter.convert(SourceFile("pdf", large))
    assert warning.endswith(": 103 may be 10³")


async def test_the_scanned_pages_of_a_written_pdf_are_named(converter_with):
    data = pdf(WRITTEN_PAGE, SCANNED_PAGE, WRITTEN_PAGE)
    markdown, [warning] = await converter_with().convert(SourceFile("pdf", data))
    assert "A swarm leaves" in markdown
    assert "on page 2 is left out" in warning


async def test_a_bad_file_is_refused_with_its_cause_and_the_next_is_converted(converter_with):
    converter = converter_with()
    for name, data, cause in [
        ("pdf", pdf(SCANNED_PAGE), "it is scanned"),
        ("pdf", pdf(""), "it has no text"),
        ("pdf", pdf(WRITTEN_PAGE, trailer=sample_files.PASSWORD_PROTECTION), "it is encrypted"),
        ("docx", sample_files.encrypted_docx(), "it is encrypted"),
        ("odt", odt(manifest="<manifest:encryption-data/>"), "it is encrypted"),
        ("pdf", pdf(WRITTEN_PAGE)[:300], "it is broken"),
        ("pdf", sample_files.HTML, "it is broken"),
        ("docx", docx()[:-200], "it is broken"),
        ("odt", b"text", "it is broken"),
        ("rtf", b"text", "it is broken"),
        ("rtf", sample_files.RTF[:-80], "it is cut short"),
        ("tex", sample_files.TEX[:-30], "it is cut short"),
        ("docx", b"", "it is empty"),
        ("html", b"<title>App</title><script>draw()</script>", "it has no text"),
        ("tex", rb"\input{chapter}", "it has no text; .* not read: chapter"),
        ("docx", odt(), "it holds odt, not docx: name it .odt"),
        ("html", pdf(WRITTEN_PAGE), "it holds pdf, not html"),
        ("html", b"GIF89a\x01\0\x01\0", "binary data"),
        ("html", b"<p>caf\xe9", "its encoding is not UTF-8"),
        ("html", b"<meta charset=klingon>a", "unknown charset 'klingon'"),
        ("html", b"<div>" * 5000 + b"deep", "nested too deeply"),
        ("docx", docx(text=" " * 150_000_000), "zip bomb"),
    ]:
        with pytest.raises(Failure, match=cause):
            await converter.convert(SourceFile(name, data))
    assert (await converter.convert(PAGE)).markdown == BEES


async def test_no_file_is_blamed_for_processes_that_were_killed_while_idle(converter_with):
    converter = converter_with()
    await asyncio.gather(converter.convert(PAGE), converter.convert(PAGE))
    for worker in workers():
        worker.kill()
    assert (await converter.convert(PAGE)).markdown == BEES


async def test_no_other_file_is_read(converter_with, tmp_path):
    (other := tmp_path / "other.tex").write_text("zyzzyva")
    entity = f'<!DOCTYPE a [<!ENTITY other SYSTEM "{other.as_uri()}">]>'
    converter = converter_with()
    for name, data in {
        "tex": rf"Bees \input{{{other}}} \include{{{other}}} \verbatiminput{{{other}}}".encode(),
        "html": f'{entity}Bees &other; <iframe src="{other.as_uri()}"></iframe>'.encode(),
        "docx": docx("&other;", entity),
        "odt": odt("&other;", entity),
    }.items():
        markdown, _ = await converter.convert(SourceFile(name, data))
        assert "Bees" in markdown
        assert "zyzzyva" not in markdown


async def test_time_is_capped(converter_with):
    with pytest.raises(TimedOut, match="MDDB_CONVERT_TIMEOUT"):
        await converter_with(seconds=0.5).convert(ENDLESS)
    assert not workers()


async def test_memory_is_capped(converter_with):
    converter = converter_with(memory_bytes=128 * 2**20)
    for source in SourceFile("docx", docx("a" * 80_000_000)), SourceFile("html", b"a" * 40_000_000):
        with pytest.raises(Failure, match="MDDB_CONVERT_MEMORY_BYTES"):
            await converter.convert(source)
    assert (await converter.convert(PAGE)).markdown == BEES


async def test_the_markdown_is_capped(converter_with):
    with pytest.raises(TooLarge, match="MDDB_MAX_DOCUMENT_BYTES"):
        await converter_with(max_document_bytes=len(BEES.encode()) - 1).convert(PAGE)


async def test_the_queue_is_bounded_and_a_cancelled_conversion_frees_its_worker(converter_with):
    converter = converter_with(processes=1, waiting=1)
    running, waiting = (
        asyncio.create_task(converter.convert(source)) for source in (ENDLESS, PAGE)
    )
    await eventually(workers, interval=0)
    with pytest.raises(Overloaded, match="MDDB_MAX_QUEUED_CONVERSIONS"):
        await converter.convert(PAGE)
    assert (await converter.convert(SourceFile("md", b"text"))).markdown == "text"
    running.cancel()
    assert (await waiting).markdown == BEES
    assert len(workers()) == 1
