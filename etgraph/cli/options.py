"""Options that several commands share, and the parsing of their values."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from etgraph.api import Store, connect
from etgraph.cli.completion import run_names
from etgraph.cli.console import ConsoleReporter, Format
from etgraph.errors import UsageError
from etgraph.formats.limits import Limits

Paths = Annotated[
    list[Path], typer.Argument(help="Trace files, folders or archives.", show_default=False, readable=False)
]
OneRun = Annotated[str, typer.Option("--run", metavar="RUN", help="The run.", autocompletion=run_names)]
Runs = Annotated[
    list[str] | None,
    typer.Option(
        "--run", metavar="GLOB", help="Only runs with such a name. May be repeated.", autocompletion=run_names
    ),
]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Only runs with this tag. May be repeated.")
]
Rank = Annotated[int | None, typer.Option("--rank", metavar="N", min=0, max=2**62, help="Only this rank.")]
Step = Annotated[int | None, typer.Option("--step", metavar="N", min=0, max=2**62, help="Only this step.")]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", metavar="KEY=VALUE", help="A parameter: JSON, or else text. May be repeated."),
]
Queries = Annotated[
    list[Path] | None,
    typer.Option("--queries", metavar="FOLDER", help="A folder of your own .cypher files, besides ETGRAPH_QUERIES."),
]
Output = Annotated[Format, typer.Option("--format", help="Only tables are shortened or rounded.")]
All = Annotated[bool, typer.Option("--all", help="Leave no row out of a table.")]
MaxBytes = Annotated[
    str | None, typer.Option("--max-bytes", metavar="SIZE", help="The most that a file may unpack to. Default: 64G.")
]
MaxNesting = Annotated[
    int | None, typer.Option("--max-nesting", metavar="N", help="The deepest JSON nesting allowed. Default: 100.")
]
MaxString = Annotated[
    str | None, typer.Option("--max-string", metavar="SIZE", help="The longest JSON string allowed. Default: 16M.")
]


def open_store(queries: list[Path] | None = None) -> Store:
    return connect(queries=queries, reporter=ConsoleReporter())


def parse_params(pairs: list[str] | None) -> dict[str, Any]:
    params = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not name or not equals:
            raise UsageError(f"--param {pair!r} is not of the form KEY=VALUE.")
        try:
            params[name] = json.loads(text, parse_constant=str)
        except ValueError:
            params[name] = text
    return params


def parse_limits(max_bytes: str | None, max_nesting: int | None, max_string: str | None) -> Limits:
    given = {"max_bytes": _size(max_bytes), "max_nesting": max_nesting, "max_string": _size(max_string)}
    return Limits(**{name: value for name, value in given.items() if value is not None})


def _size(text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([KMGT]?)(?:I?B)?", text.strip().upper())
    if match is None:
        raise UsageError(f"{text!r} is not a size. Give bytes, or a number with K, M, G or T, as in 200G.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))
