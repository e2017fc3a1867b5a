"""Commands that ask questions of stored runs."""

from __future__ import annotations

import sys
from functools import partial

import click

from etgraph.api import Store
from etgraph.cli import options
from etgraph.cli.completion import query_names
from etgraph.cli.console import Format, View, say, show
from etgraph.cli.viewing import visit
from etgraph.errors import UsageError
from etgraph.present import findings, paths
from etgraph.present.tables import own_statement
from etgraph.present.text import harmless
from etgraph.result import Result

_VIEWS: dict[str, View] = {
    "critical-path": paths.critical_path,
    "step-breakdown": paths.step_breakdown,
    "anti-patterns": findings.findings,
}


@click.command()
@click.argument("name", required=False, shell_complete=query_names)
@options.runs
@options.tags
@options.rank()
@options.step
@options.params
@click.option("--show", "show_text", is_flag=True, help="Print the query's Cypher instead.")
@click.option("--browser", is_flag=True, help="Open the query in Neo4j Browser instead.")
@options.queries
@options.everything
@options.form
def query(
    name: str | None,
    run: tuple[str, ...],
    tag: tuple[str, ...],
    rank: int | None,
    step: int | None,
    param: tuple[str, ...],
    show_text: bool,
    browser: bool,
    queries: tuple[str, ...],
    everything: bool,
    form: Format,
) -> None:
    """Run a query or rule. Without NAME it lists them; without --run it covers every run."""
    if browser and (name is None or show_text):
        raise UsageError("--browser needs a query's name, and does not go with --show. `etgraph query` lists them.")
    with options.open_store(queries) as store:
        if name is None:
            show(store.catalogue(), form, everything=True, columns=["name", "kind", "summary"])
        elif show_text:
            say([harmless(store.query_text(name).rstrip(), keep="\n\t")])
        elif browser:
            params = options.parse_params(param)
            visit(store, store.browser_url(name, runs=run, tags=tag, rank=rank, step=step, params=params))
        else:
            result = store.query(name, runs=run, tags=tag, rank=rank, step=step, params=options.parse_params(param))
            show_answer(store, name, result, form, everything=everything)


def show_answer(store: Store, name: str, result: Result, form: Format, *, everything: bool = False) -> None:
    entry = store._session.entry(name)
    view = partial(findings.findings, one_rule=True) if entry.advice else _VIEWS.get(name)
    show(result, form, everything=everything, columns=entry.table, view=view)


@click.command()
@click.argument("statement")
@options.params
@click.option("--write", is_flag=True, help="Allow the statement to change the store.")
@options.everything
@options.form
def cypher(statement: str, param: tuple[str, ...], write: bool, everything: bool, form: Format) -> None:
    """Run Cypher of your own. It is read-only without --write. A STATEMENT of - is read from standard input."""
    text = sys.stdin.read() if statement == "-" else statement
    with options.open_store() as store:
        result = store.cypher(text, options.parse_params(param), write=write)
    show(result, form, everything=everything, view=partial(own_statement, result.columns))


@click.command("what-if")
@options.one_run
@click.option(
    "--scale",
    multiple=True,
    required=True,
    metavar="GLOB=FACTOR",
    help="Scale the ops, kernels and annotations with such a name, and all inside them; 0 removes them. "
    "Begin with op: or kernel: to match one side only. May be repeated.",
)
@options.rank("Show this rank's steps, not the job's.")
@options.step
@options.everything
@options.form
def what_if(
    run: str, scale: tuple[str, ...], rank: int | None, step: int | None, everything: bool, form: Format
) -> None:
    """Predict step times with some work made faster or slower, and see what is critical then."""
    scales: dict[str, float] = {}
    for pair in scale:
        glob, _, factor = pair.rpartition("=")
        try:
            scales[glob] = scales.get(glob, 1.0) * float(factor)
        except ValueError:
            glob = ""
        if not glob:
            raise UsageError(f"--scale {pair!r} is not of the form GLOB=FACTOR, as in 'aten::mm=0.5'.")
    with options.open_store() as store:
        result = store.what_if(run, scales, rank=rank, step=step)
    show(result, form, everything=everything, view=paths.what_if)
