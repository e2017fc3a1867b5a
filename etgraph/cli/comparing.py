"""Commands that compare runs."""

from __future__ import annotations

import click

from etgraph.cli import options
from etgraph.cli.completion import run_names
from etgraph.cli.console import Format, show
from etgraph.present import comparison

_rank = options.rank("Compare this rank's steps, not the job's.")


@click.command()
@click.argument("base", shell_complete=run_names)
@click.argument("new", shell_complete=run_names)
@_rank
@options.everything
@options.form
def diff(base: str, new: str, rank: int | None, everything: bool, form: Format) -> None:
    """Show what changed between two runs, per step. The rows sum to the change in step time."""
    with options.open_store() as store:
        result = store.diff(base, new, rank=rank)
    show(result, form, everything=everything, view=comparison.diff)


@click.command()
@click.argument("new", shell_complete=run_names)
@click.option(
    "--baseline",
    multiple=True,
    required=True,
    metavar="GLOB",
    shell_complete=run_names,
    help="The runs to hold it against. May be repeated.",
)
@click.option("--tag", multiple=True, metavar="KEY=VALUE", help="Only baseline runs with this tag. May be repeated.")
@click.option(
    "--threshold", default=10.0, show_default=True, metavar="PERCENT", help="By how much the median step may grow."
)
@_rank
@options.queries
@options.form
def check(
    new: str,
    baseline: tuple[str, ...],
    tag: tuple[str, ...],
    threshold: float,
    rank: int | None,
    queries: tuple[str, ...],
    form: Format,
) -> None:
    """Gate a run in CI. Exits 1 if it is slower beyond threshold and noise, or has a new significant finding."""
    with options.open_store(queries) as store:
        result = store.check(new, baseline, tags=tag, threshold=threshold, rank=rank)
    show(result, form, view=comparison.verdict)
    if not all(row["passed"] for row in result):
        raise SystemExit(1)
