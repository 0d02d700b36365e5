"""Fills the command reference from the commands themselves."""

import typer
from typer.cli import get_docs_for_click

from hwnas.cli import make_app


def on_page_markdown(markdown: str, **_: object) -> str:
    if "<!-- commands -->" not in markdown:
        return markdown
    command = typer.main.get_command(make_app())
    reference = get_docs_for_click(obj=command, ctx=typer.Context(command), name="hwnas")
    return markdown.replace("<!-- commands -->", reference[reference.index("\n## ") :])
