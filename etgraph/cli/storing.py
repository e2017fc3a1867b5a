"""Commands that check, add, list and remove runs."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import replace as replaced

import click

from etgraph import api
from etgraph.cli import options
from etgraph.cli.completion import run_names
from etgraph.cli.console import ConsoleReporter, Format, show, tell
from etgraph.present.tables import Layout, Row, plain
from etgraph.present.text import harmless


@click.command()
@options.paths
@click.option("--run", metavar="NAME", help="The run's name. Default: the folder's or file's.")
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="May be repeated.")
@click.option("--replace", is_flag=True, help="Replace a run of that name, once this one is whole.")
@click.option("--salvage", is_flag=True, help="Keep the whole records of a truncated file.")
@click.option("--step-marker", metavar="REGEX", help="Ops with such a name are the steps.")
@click.option("--step", multiple=True, type=int, metavar="N", help="Store only this step. May be repeated.")
@click.option(
    "--comm-kernel",
    multiple=True,
    metavar="[COLLECTIVE=]REGEX",
    help="Kernels with such a name communicate, as in 'all_reduce=my_ring'. May be repeated.",
)
@options.max_bytes
@options.max_nesting
@options.max_string
@options.form
def ingest(
    paths: tuple[str, ...],
    run: str | None,
    tag: tuple[str, ...],
    replace: bool,
    salvage: bool,
    step_marker: str | None,
    step: tuple[int, ...],
    comm_kernel: tuple[str, ...],
    max_bytes: str | None,
    max_nesting: int | None,
    max_string: str | None,
    form: Format,
) -> None:
    """Store execution traces and timelines, of one rank or many, as one run.

    A PATH is a trace file, a folder or an archive; its kind is found from its content.
    """
    limits = options.parse_limits(max_bytes, max_nesting, max_string)
    with options.open_store() as store:
        summary = store.ingest(
            paths,
            run=run,
            tags=tag,
            replace=replace,
            salvage=salvage,
            step_marker=step_marker,
            steps=step,
            comm_kernels=comm_kernel,
            limits=limits,
        )
        show(summary, form, columns=store._entry("summary").table)
    if form == Format.TABLE:
        tell(f"Next: etgraph query critical-path --run {shlex.quote(summary[0]['run'])}")


@click.command()
@options.paths
@options.max_bytes
@options.max_nesting
@options.max_string
@options.form
def validate(
    paths: tuple[str, ...], max_bytes: str | None, max_nesting: int | None, max_string: str | None, form: Format
) -> None:
    """Check trace files, with no server. Exits 1 if a check fails."""
    limits = options.parse_limits(max_bytes, max_nesting, max_string)
    result = api.validate(paths, limits=limits, reporter=ConsoleReporter())
    show(result, form, view=_verdicts)
    if not all(row["valid"] for row in result):
        raise SystemExit(1)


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


@click.command()
@options.runs
@options.tags
@options.form
def runs(run: tuple[str, ...], tag: tuple[str, ...], form: Format) -> None:
    """List the stored runs."""
    with options.open_store() as store:
        show(store.runs(run, tags=tag), form, everything=True, columns=store._entry("runs").table)


@click.command()
@click.argument("run", nargs=-1, required=True, shell_complete=run_names)
def rm(run: tuple[str, ...]) -> None:
    """Delete runs, given by their full names."""
    with options.open_store() as store:
        for name in store.remove(run):
            tell(f"Removed {name}.")
