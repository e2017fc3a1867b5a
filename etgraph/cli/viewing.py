"""Commands that show runs as pictures: an HTML report, a Perfetto trace, and Neo4j Browser."""

from __future__ import annotations

import os
import sys

import click

from etgraph.api import Store
from etgraph.cli import options
from etgraph.cli.console import say, tell


@click.command()
@options.runs
@options.tags
@options.output("FILE", "The HTML file to write.", default="report.html")
def report(run: tuple[str, ...], tag: tuple[str, ...], output: str) -> None:
    """Write one HTML page that works offline. Of several runs it shows the trend, and the latest in detail."""
    with options.open_store() as store:
        tell(f"Wrote {store.report(run, output, tags=tag)}.")


@click.command()
@options.one_run
@options.output("FILE", "The file to write; gzipped if it ends in .gz.")
@options.rank()
def export(run: str, output: str, rank: int | None) -> None:
    """Write a run as a Chrome trace for Perfetto, with its critical path, queue depth and waits."""
    with options.open_store() as store:
        tell(f"Wrote {store.export(run, output, rank=rank)}. Open it in Perfetto.")


@click.command()
@click.option(
    "--save", type=options.PATH, metavar="FOLDER", help="Write a style sheet and favourites for Browser instead."
)
@options.queries
def browser(save: str | None, queries: tuple[str, ...]) -> None:
    """Open Neo4j Browser on the store, and say how to log in and how to reach it from another machine."""
    with options.open_store(queries) as store:
        if save is None:
            visit(store, store.browser_url())
            return
        style, favourites = store.save_browser_files(save)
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
    tell("\n".join(directions(store._session, opened=opened)))
