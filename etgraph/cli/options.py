"""Options that several commands share, and the parsing of their values."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from etgraph.api import Store, connect
from etgraph.cli.completion import run_names
from etgraph.cli.console import ConsoleReporter, Format
from etgraph.errors import UsageError
from etgraph.formats.limits import Limits

F = TypeVar("F", bound=Callable[..., Any])

# The API checks paths itself, with better messages. This type is here for completion.
PATH = click.Path(readable=False)

paths = click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PATH...")
one_run = click.option("--run", required=True, metavar="RUN", help="The run.", shell_complete=run_names)
runs = click.option(
    "--run",
    multiple=True,
    metavar="GLOB",
    help="Only runs with such a name. May be repeated.",
    shell_complete=run_names,
)
tags = click.option("--tag", multiple=True, metavar="KEY=VALUE", help="Only runs with this tag. May be repeated.")
step = click.option("--step", type=int, metavar="N", help="Only this step.")
params = click.option(
    "--param", multiple=True, metavar="KEY=VALUE", help="A parameter: JSON, or else text. May be repeated."
)
queries = click.option(
    "--queries",
    multiple=True,
    type=PATH,
    metavar="FOLDER",
    help="A folder of your own .cypher files, besides ETGRAPH_QUERIES.",
)
form = click.option(
    "--format",
    "form",
    type=click.Choice([form.value for form in Format]),
    default=Format.TABLE.value,
    callback=lambda _context, _option, value: Format(value),
    help="Only tables are shortened or rounded.",
)
everything = click.option("--all", "everything", is_flag=True, help="Leave no row out of a table.")
max_bytes = click.option("--max-bytes", metavar="SIZE", help="The most that a file may unpack to. Default: 64G.")
max_nesting = click.option(
    "--max-nesting", type=int, metavar="N", help="The deepest JSON nesting allowed. Default: 100."
)
max_string = click.option("--max-string", metavar="SIZE", help="The longest JSON string allowed. Default: 16M.")


def rank(text: str = "Only this rank.") -> Callable[[F], F]:
    return click.option("--rank", type=int, metavar="N", help=text)


def output(metavar: str, text: str, default: str | None = None) -> Callable[[F], F]:
    given: dict[str, Any] = {"required": True} if default is None else {"default": default, "show_default": True}
    return click.option("--output", "-o", type=PATH, metavar=metavar, help=text, **given)


def open_store(folders: Sequence[str] = ()) -> Store:
    return connect(queries=folders, reporter=ConsoleReporter())


def parse_params(pairs: Sequence[str]) -> dict[str, Any]:
    params = {}
    for pair in pairs:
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
