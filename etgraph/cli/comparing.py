"""Commands that compare runs."""

from __future__ import annotations

from typing import Annotated

import typer

from etgraph.cli import options
from etgraph.cli.completion import run_names
from etgraph.cli.console import Format, show
from etgraph.present import comparison

Rank = Annotated[
    int | None,
    typer.Option("--rank", metavar="N", min=0, max=2**62, help="Compare this rank's steps, not the job's."),
]


def diff(
    base: Annotated[str, typer.Argument(help="The run before.", autocompletion=run_names, show_default=False)],
    new: Annotated[str, typer.Argument(help="The run after.", autocompletion=run_names, show_default=False)],
    rank: Rank = None,
    everything: options.All = False,
    form: options.Output = Format.TABLE,
) -> None:
    """Show what changed between two runs, per step. The rows sum to the change in step time."""
    with options.open_store() as store:
        result = store.diff(base, new, rank=rank)
    show(result, form, everything=everything, view=comparison.diff)


def check(
    new: Annotated[str, typer.Argument(help="The run to judge.", autocompletion=run_names, show_default=False)],
    baseline: Annotated[
        list[str],
        typer.Option(
            "--baseline", metavar="GLOB", help="The runs to hold it against. May be repeated.", autocompletion=run_names
        ),
    ],
    tag: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="KEY=VALUE", help="Only baseline runs with this tag. May be repeated."),
    ] = None,
    threshold: Annotated[
        float, typer.Option("--threshold", metavar="PERCENT", help="By how much the median step may grow.")
    ] = 10.0,
    rank: Rank = None,
    queries: options.Queries = None,
    form: options.Output = Format.TABLE,
) -> None:
    """Gate a run in CI. Exits 1 if it is slower beyond threshold and noise, or has a new significant finding."""
    with options.open_store(queries) as store:
        result = store.check(new, baseline, tags=tag, threshold=threshold, rank=rank)
    show(result, form, view=comparison.verdict)
    if not all(row["passed"] for row in result):
        raise typer.Exit(1)
