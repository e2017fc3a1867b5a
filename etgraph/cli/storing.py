"""Commands that check, add, list and remove runs."""

from __future__ import annotations

import os
import shlex
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import replace as replaced

import click

from etgraph import api
from etgraph.cli import options
from etgraph.cli.completion import run_names
from etgraph.cli.console import ConsoleReporter, Format, say, show, tell, width
from etgraph.errors import UsageError
from etgraph.present import paths as paths_view
from etgraph.present.tables import Layout, Row, plain
from etgraph.present.text import harmless
from etgraph.result import Result

_step_marker = click.option("--step-marker", metavar="REGEX", help="Ops with such a name are the steps.")
_step = click.option("--step", multiple=True, type=int, metavar="N", help="Store only this step. May be repeated.")
_comm_kernel = click.option(
    "--comm-kernel",
    multiple=True,
    metavar="[COLLECTIVE=]REGEX",
    help="Kernels with such a name communicate, as in 'all_reduce=my_ring'. May be repeated.",
)
_detail = click.option(
    "--detail",
    multiple=True,
    metavar="RANK|auto|all",
    help="Store every op only for this rank; with auto, for those that matter most and a typical one. May be repeated.",
)
_jobs = click.option("--jobs", type=int, metavar="N", help="Worker processes. Default: by cores, memory and input.")


@click.command()
@options.paths
@click.option("--run", metavar="NAME", help="The run's name. Default: the folder's or file's.")
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="May be repeated.")
@click.option("--replace", is_flag=True, help="Replace a run of that name, once this one is whole.")
@click.option("--salvage", is_flag=True, help="Keep the whole records of a truncated file.")
@_step_marker
@_step
@_comm_kernel
@_detail
@click.option("--no-sources", is_flag=True, help="Do not keep the files in the store. The run cannot be rebuilt then.")
@_jobs
@click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers see the files and the server."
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
    detail: tuple[str, ...],
    no_sources: bool,
    jobs: int | None,
    scheduler: str | None,
    max_bytes: str | None,
    max_nesting: int | None,
    max_string: str | None,
    form: Format,
) -> None:
    """Store execution traces and timelines, of one rank or many, as one run.

    A PATH is a trace file, a folder or an archive; its kind is found from its content. The verdict is shown as soon as
    it is known. The store keeps a compressed copy of the traces.
    """
    limits = options.parse_limits(max_bytes, max_nesting, max_string)
    with api.connect(reporter=_Announcer(form)) as store:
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
            detail=detail,
            sources=not no_sources,
            jobs=jobs,
            scheduler=scheduler,
        )
        show(summary, form, columns=store._session.entry("summary").table)
    if form == Format.TABLE:
        tell(f"Next: etgraph query anti-patterns --run {shlex.quote(summary[0]['run'])}")


class _Announcer(ConsoleReporter):
    def __init__(self, form: Format) -> None:
        self._form = form

    def verdict(self, path: Result) -> None:
        lines = [*paths_view.verdict(path.rows, Layout(width())), ""]
        if self._form != Format.TABLE:
            tell("\n".join(lines))
            return
        try:
            say(lines)
        except BrokenPipeError:
            # The reader, such as `head`, has its answer, but the run is still to be stored.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.command()
@click.argument("run", nargs=-1, shell_complete=run_names)
@click.option("--all", "everything", is_flag=True, help="Every run whose files the store keeps.")
@_step_marker
@_step
@click.option("--all-steps", is_flag=True, help="Store every step, where --step had chosen some.")
@_comm_kernel
@_detail
@_jobs
@options.form
def rebuild(
    run: tuple[str, ...],
    everything: bool,
    step_marker: str | None,
    step: tuple[int, ...],
    all_steps: bool,
    comm_kernel: tuple[str, ...],
    detail: tuple[str, ...],
    jobs: int | None,
    form: Format,
) -> None:
    """Build runs again from the files that the store keeps, with today's analysis.

    A RUN is a name or a glob. Names, tags and dates stay, and so does each option that is not given. An empty
    --step-marker or --comm-kernel returns to the default.
    """
    if (everything and run) or (all_steps and step):
        raise UsageError("--all does not go with a run's name, nor --all-steps with --step.")
    with options.open_store() as store:
        rebuilt = store.rebuild(
            None if everything else run,
            detail=detail or None,
            step_marker=step_marker,
            steps=() if all_steps else step or None,
            comm_kernels=comm_kernel or None,
            jobs=jobs,
        )
        show(rebuilt, form, everything=True, columns=store._session.entry("runs").table)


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
        show(store.runs(run, tags=tag), form, everything=True, columns=store._session.entry("runs").table)


@click.command()
@click.argument("run", nargs=-1, required=True, shell_complete=run_names)
def rm(run: tuple[str, ...]) -> None:
    """Delete runs, given by their full names."""
    with options.open_store() as store:
        for name in store.remove(run):
            tell(f"Removed {name}.")
