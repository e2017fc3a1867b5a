"""The tree of commands."""

from __future__ import annotations

from typing import Annotated

import typer

import etgraph
from etgraph.cli import asking, capturing, comparing, db, demo, storing, viewing

app = typer.Typer(
    help="Load PyTorch traces into Neo4j, and ask where the time goes. New here? Try `etgraph demo`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"etgraph {etgraph.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on error. Allowed anywhere.")] = False,
) -> None:
    """`main` takes --debug off the command line; it is declared here for the help text."""


for command in (
    demo.demo,
    capturing.capture,
    storing.ingest,
    storing.validate,
    storing.runs,
    storing.rm,
    asking.query,
    asking.cypher,
    comparing.diff,
    comparing.check,
    asking.what_if,
    viewing.report,
    viewing.export,
    viewing.browser,
):
    app.command()(command)
app.add_typer(db.app, name="db")
