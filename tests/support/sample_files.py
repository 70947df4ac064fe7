"""One small document in each format, and ways to corrupt it."""

import io
import struct
import zipfile

LINK = "https://example.org/queen"

HTML = f"""<!doctype html><meta charset=utf-8><title>Tab</title><style>p {{ color: red }}</style>
<h1>Bees</h1><p>Żółć and the <a href="{LINK}">queen</a><script>alert(1)</script>
<ul><li>nurse<li>forager</ul>
<table><tr><th>Hive<th>Frames<tr><td>North<td>10</table>""".encode()

TEX = rb"""\documentclass{article}
\newcommand{\be}{\begin{equation}}
\begin{document}
\section{Bees} % a comment
\.Z\'o\l{}\'c and the \href{https://example.org/queen}{queen}
\begin{itemize} \item nurse \item forager \end{itemize}
\begin{tabular}{lr} \hline Hive & Frames \\ \hline North & 10 \\ \hline \end{tabular}
\end{document}
"""

RTF = rb"""{\rtf1\ansi\ansicpg1250
{\*\listtable{\list{\listlevel\levelnfc23{\leveltext\'01\u8226 ?;}{\levelnumbers;}}\listid1}}
{\*\listoverridetable{\listoverride\listid1\ls1}}
{\pard\outlinelevel0 Bees\par}
{\pard \'af\'f3\'b3\'e6 and the {\field{\*\fldinst HYPERLINK "https://example.org/queen"}
{\fldrslt queen}}\par}
{\pard\ls1\ilvl0 nurse\par}{\pard\ls1\ilvl0 forager\par}
\trowd\trhdr\cellx1000\cellx2000\pard\intbl Hive\cell Frames\cell\row
\trowd\cellx1000\cellx2000\pard\intbl North\cell 10\cell\row
}"""

_OOXML = "http://schemas.openxmlformats.org"
_RELATION = f"{_OOXML}/officeDocument/2006/relationships"
_WORD = f'xmlns:w="{_OOXML}/wordprocessingml/2006/main" xmlns:r="{_RELATION}"'
_ODF = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "text", "table")
)


def zipped(parts):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def _relations(*targets):
    listed = "".join(
        f'<Relationship Id="{kind}" Type="{_RELATION}/{kind}" Target="{target}"'
        + (' TargetMode="External"/>' if "://" in target else "/>")
        for kind, target in targets
    )
    return f'<Relationships xmlns="{_OOXML}/package/2006/relationships">{listed}</Relationships>'


def docx(text="Żółć", prologue=""):
    def paragraph(text, properties="", more=""):
        run = f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'
        return f"<w:p><w:pPr>{properties}</w:pPr>{run}{more}</w:p>"

    def row(*cells, properties=""):
        cells = "".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in cells)
        return f"<w:tr><w:trPr>{properties}</w:trPr>{cells}</w:tr>"

    link = '<w:hyperlink r:id="hyperlink"><w:r><w:t>queen</w:t></w:r></w:hyperlink>'
    bullet = '<w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr>'
    body = (
        paragraph("Bees", '<w:outlineLvl w:val="0"/>')
        + paragraph(f"{text} and the ", more=link)
        + paragraph("nurse", bullet)
        + paragraph("forager", bullet)
        + f"<w:tbl>{row('Hive', 'Frames', properties='<w:tblHeader/>')}{row('North', 10)}</w:tbl>"
    )
    return zipped(
        {
            "_rels/.rels": _relations(("officeDocument", "word/document.xml")),
            "word/_rels/document.xml.rels": _relations(
                ("hyperlink", LINK), ("numbering", "numbering.xml")
            ),
            "word/numbering.xml": f'<w:numbering {_WORD}><w:abstractNum w:abstractNumId="0">'
            '<w:lvl w:ilvl="0"><w:numFmt w:val="bullet"/></w:lvl></w:abstractNum>'
            '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num></w:numbering>',
            "word/document.xml": f"{prologue}<w:document {_WORD}><w:body>{body}</w:body>"
            "</w:document>",
        }
    )


def odt(text="Żółć", prologue="", manifest=""):
    def row(*cells):
        cells = "".join(f"<table:table-cell><text:p>{c}</text:p></table:table-cell>" for c in cells)
        return f"<table:table-row>{cells}</table:table-row>"

    content = f"""{prologue}<office:document-content {_ODF}
    xmlns:xlink="http://www.w3.org/1999/xlink"><office:body><office:text>
    <text:h text:outline-level="1">Bees</text:h>
    <text:p>{text} and the <text:a xlink:href="{LINK}">queen</text:a></text:p>
    <text:list><text:list-item><text:p>nurse</text:p></text:list-item>
    <text:list-item><text:p>forager</text:p></text:list-item></text:list>
    <table:table><table:table-header-rows>{row("Hive", "Frames")}</table:table-header-rows>
    {row("North", 10)}</table:table></office:text></office:body></office:document-content>"""
    namespace = 'xmlns:manifest="urn:oasis:names:tc:opendocument:xmlns:manifest:1.0"'
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.text",
            "content.xml": content,
            "META-INF/manifest.xml": f"<manifest:manifest {namespace}><manifest:file-entry "
            f'manifest:full-path="content.xml">{manifest}</manifest:file-entry></manifest:manifest>',
        }
    )


def _line(y, text, size=11, x=72):
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET\n"


SCANNED_PAGE = "612 0 0 792 0 0 cm /Scan Do"
WRITTEN_PAGE = (
    _line(720, "Bees", size=24)
    + "".join(_line(690 - 14 * n, "A swarm leaves the hive with the old queen.") for n in range(9))
    + _line(540, r"\225 nurse")
    + _line(526, r"\225 forager")
    + "".join(
        f"{72 + 120 * x} {460 - 20 * y} 120 20 re S\n" + _line(466 - 20 * y, cell, x=76 + 120 * x)
        for y, row in enumerate([("Hive", "Frames"), ("North", 10), ("South", 12), ("East", 8)])
        for x, cell in enumerate(row)
    )
)


def page_with_a_power(size):
    """Return a page that says "10³ units", with an exponent of that size beside text of size 10."""
    prose = "".join(_line(690 - 14 * n, "The tag <sup>7</sup> is only text.", 10) for n in range(9))
    power = _line(564, "The dose is 10", 10) + _line(568, "3", size, x=137.6)
    return prose + power + _line(564, " units, in each of 12 hives.", 10, x=137.6 + 0.556 * size)


PASSWORD_PROTECTION = (
    f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >> "
    f"/ID [<{'ef' * 16}> <{'ef' * 16}>]"
)


def pdf(*pages, trailer=""):
    def stream(data, entries=""):
        return f"<< {entries} /Length {len(data)} >>\nstream\n{data}\nendstream"

    kids = " ".join(f"{5 + 2 * n} 0 R" for n in range(len(pages)))
    image = "/Subtype /Image /Width 1000 /Height 1000 /ColorSpace /DeviceGray /BitsPerComponent 1"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        stream("U" * 125_000 if SCANNED_PAGE in pages else "", f"/Type /XObject {image}"),
    ]
    for page in pages:
        extras = {
            page: "/Resources << /Font << /F 3 0 R >> >>",
            SCANNED_PAGE: "/Resources << /XObject << /Scan 4 0 R >> >>",
            WRITTEN_PAGE: "/Resources << /Font << /F 3 0 R >> >> /Annots [<< /Subtype /Link "
            f"/Rect [72 686 200 700] /A << /S /URI /URI ({LINK}) >> >>]",
        }
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {extras[page]} "
            f"/Contents {len(objects) + 2} 0 R >>",
            stream(page),
        ]
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    ending = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n"
    return f"{text}{table}{ending}{len(text)}\n%%EOF\n".encode()


def encrypted_docx():
    """Return an encrypted Word file: a compound file with two streams of well-known names."""
    end, none = 0xFFFFFFFE, 0xFFFFFFFF

    def entry(name, kind, right=none, child=none):
        fields = name.encode("utf-16-le"), 2 * len(name) + 2, kind, 1, none, right, child, end
        return struct.pack("<64sHBB3I36xI8x", *fields)

    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x10I", 0x3E, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, end, 0, end, 0, 0
    )
    directory = (
        entry("Root Entry", 5, child=1)
        + entry("EncryptionInfo", 2, right=2)
        + entry("EncryptedPackage", 2)
        + struct.pack("<68x3I48x", none, none, none)
    )
    allocation = struct.pack("<2I", 0xFFFFFFFD, end)
    return header.ljust(512, b"\xff") + allocation.ljust(512, b"\xff") + directory
