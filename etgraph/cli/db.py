"""Commands for the private server."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path

import click

from etgraph.cli import options
from etgraph.cli.console import ConsoleReporter, Format, show, tell
from etgraph.errors import UsageError
from etgraph.present.text import cell
from etgraph.result import Result
from etgraph.server import PrivateServer, locate


@click.group("db")
def app() -> None:
    """Manage the private Neo4j server."""


def _external() -> bool:
    return bool(os.environ.get("NEO4J_URI", "").strip())


def _server() -> PrivateServer:
    if _external():
        raise UsageError(
            "NEO4J_URI selects an external server, which etgraph does not manage. Unset it for the private one."
        )
    return PrivateServer()


@app.command()
def start() -> None:
    """Start the server, fetching it first if need be. Other commands do this by themselves."""
    tell(f"Neo4j is running at {_server().start(ConsoleReporter()).uri}.")


@app.command()
def stop() -> None:
    """Stop the server. The runs stay on disk."""
    tell("Stopped Neo4j." if _server().stop() else "Neo4j was not running.")


@app.command()
@options.form
def status(form: Format) -> None:
    """Say whether the server runs, and where its files are. Starts nothing."""
    if _external():
        with options.open_store() as store:
            store.runs()
        row = {"running": True, "private": False, "uri": locate(ConsoleReporter()).uri}
    else:
        fields = asdict(PrivateServer().status())
        row = {
            **{name: str(value) if isinstance(value, Path) else value for name, value in fields.items()},
            "private": True,
        }
    lines = [
        f"{name:<14} {value if type(value) is int else cell('', value)}"
        for name, value in row.items()
        if value is not None
    ]
    show(Result(list(row), [row]), form, view=lambda _rows, _layout: lines)


@app.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
def backup(file: Path) -> None:
    """Write the whole store to a new file. The server pauses meanwhile."""
    _server().backup(file, ConsoleReporter())
    tell(f"Wrote {file}.")


@app.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--overwrite", is_flag=True, help="Replace the store that is there.")
def restore(file: Path, overwrite: bool) -> None:
    """Make the store what it was at a backup."""
    _server().restore(file, ConsoleReporter(), overwrite=overwrite)
    tell(f"Restored {file}.")


@app.command("reset-password")
def reset_password() -> None:
    """Give the server a new password. The runs are kept."""
    server = _server()
    server.reset_password(ConsoleReporter())
    tell(f"The new password is in {server.status().password_file}.")
