"""Commands that show runs as pictures: an HTML report, a Perfetto trace, and Neo4j Browser."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from etgraph.api import Store
from etgraph.cli import options
from etgraph.cli.console import say, tell


def report(
    run: options.Runs = None,
    tag: options.Tags = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML file to write.")] = Path(
        "report.html"
    ),
) -> None:
    """Write one HTML page that works offline. Of several runs it shows the trend, and the latest in detail."""
    with options.open_store() as store:
        tell(f"Wrote {store.report(run, output, tags=tag)}.")


def export(
    run: options.OneRun,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write; gzipped if it ends in .gz.")
    ],
    rank: options.Rank = None,
) -> None:
    """Write a run as a Chrome trace for Perfetto, with its critical path, queue depth and waits."""
    with options.open_store() as store:
        tell(f"Wrote {store.export(run, output, rank=rank)}. Open it in Perfetto.")


def browser(
    save: Annotated[
        Path | None,
        typer.Option("--save", metavar="FOLDER", help="Write a style sheet and favourites for Browser instead."),
    ] = None,
    queries: options.Queries = None,
) -> None:
    """Open Neo4j Browser on the store, and say how to log in and how to reach it from another machine."""
    with options.open_store(queries) as store:
        if save is None:
            visit(store, store.browser_url())
            return
        from etgraph.tasks.browser import save_browser_files

        style, favourites = save_browser_files(store, save)
        tell(f"Wrote {style} and {favourites}. Drop each onto Browser's window.")


def visit(store: Store, url: str) -> None:
    """Print the address and the directions, and open it where there is a desktop."""
    import webbrowser

    from etgraph.tasks.browser import directions

    say([url])
    # Without a desktop, `webbrowser` would start a text browser in this terminal.
    desktop = sys.platform in ("darwin", "win32") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    wanted = os.environ.get("BROWSER") or (desktop and not os.environ.get("SSH_CONNECTION"))
    opened = bool(wanted) and sys.stdout.isatty() and webbrowser.open(url)
    tell("\n".join(directions(store, opened=opened)))
