"""Markdown as HTML."""

from pydantic import Field

from mddbd.operations.operation import Access, Request, Result, Scope, operation


class Render(Request):
    content_md: str = Field("", description="Markdown. Its front matter is left out.")


class RenderedHeading(Result):
    level: int
    text: str
    name: str
    """Of its section."""
    anchors: list[str]
    line: int


class Html(Result):
    html: str
    headings: list[RenderedHeading]


@operation(Access.SIGNED_IN)
async def render(request: Render, scope: Scope) -> Html:
    """Turn Markdown into sanitised HTML, with its headings. Links stay as they are written."""
    html, sections = await scope.renderer.render(request.content_md.encode())
    headings = [
        RenderedHeading(
            level=each.level,
            text=each.heading,
            name=each.name,
            anchors=list(each.anchors),
            line=each.start_line,
        )
        for each in sections
    ]
    return Html(html=html, headings=headings)
