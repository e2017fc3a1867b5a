"""Commands that check, add, list and remove runs."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import replace as replaced
from typing import Annotated

import typer

from etgraph import api
from etgraph.cli import options
from etgraph.cli.completion import run_names
from etgraph.cli.console import ConsoleReporter, Format, show, tell
from etgraph.present.tables import Layout, Row, plain
from etgraph.present.text import harmless


def ingest(
    paths: options.Paths,
    run: Annotated[
        str | None, typer.Option("--run", metavar="NAME", help="The run's name. Default: the folder's or file's.")
    ] = None,
    tag: Annotated[list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="May be repeated.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a run of that name, once this one is whole.")
    ] = False,
    salvage: Annotated[bool, typer.Option("--salvage", help="Keep the whole records of a truncated file.")] = False,
    step_marker: Annotated[
        str | None, typer.Option("--step-marker", metavar="REGEX", help="Ops with such a name are the steps.")
    ] = None,
    max_bytes: options.MaxBytes = None,
    max_nesting: options.MaxNesting = None,
    max_string: options.MaxString = None,
    form: options.Output = Format.TABLE,
) -> None:
    """Store execution traces and timelines, of one rank or many, as one run."""
    limits = options.parse_limits(max_bytes, max_nesting, max_string)
    with options.open_store() as store:
        summary = store.ingest(
            paths, run=run, tags=tag, replace=replace, salvage=salvage, step_marker=step_marker, limits=limits
        )
        show(summary, form, columns=store._entry("summary").table)
    if form == Format.TABLE:
        tell(f"Next: etgraph query critical-path --run {shlex.quote(summary[0]['run'])}")


def validate(
    paths: options.Paths,
    max_bytes: options.MaxBytes = None,
    max_nesting: options.MaxNesting = None,
    max_string: options.MaxString = None,
    form: options.Output = Format.TABLE,
) -> None:
    """Check trace files, with no server. Exits 1 if a check fails."""
    limits = options.parse_limits(max_bytes, max_nesting, max_string)
    result = api.validate(paths, limits=limits, reporter=ConsoleReporter())
    show(result, form, view=_verdicts)
    if not all(row["valid"] for row in result):
        raise typer.Exit(1)


def _verdicts(rows: Sequence[Row], layout: Layout) -> list[str]:
    short = [{**row, "schema": str(row["schema"] or "-").partition("-")[0] or None} for row in rows]
    columns = ["file", "kind", "schema", "valid", "nodes", "ops", "comms", "triton_ops"]
    lines = plain(columns, short, replaced(layout, everything=True))
    for row in rows:
        facts = [f"linked: {row['linked_share']:.1%} by {row['link_method']}"] if row.get("link_method") else []
        if texts := facts + row["problems"]:
            lines += ["", harmless(row["file"])]
            for text in texts:
                lines += textwrap.wrap(harmless(text), layout.width, initial_indent="  ", subsequent_indent="    ")
    return lines


def runs(run: options.Runs = None, tag: options.Tags = None, form: options.Output = Format.TABLE) -> None:
    """List the stored runs."""
    with options.open_store() as store:
        show(store.runs(run, tags=tag), form, everything=True, columns=store._entry("runs").table)


def rm(
    run: Annotated[list[str], typer.Argument(help="Full names.", autocompletion=run_names, show_default=False)],
) -> None:
    """Delete runs."""
    with options.open_store() as store:
        for name in store.remove(run):
            tell(f"Removed {name}.")
