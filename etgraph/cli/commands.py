"""The tree of commands."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

import etgraph
from etgraph.cli import asking, capturing, comparing, db, demo, storing, viewing
from etgraph.cli.completion import answer_shell
from etgraph.cli.console import ConsoleReporter, say


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Of an option that is given twice the last counts. Scripts may rely on that, so it is no error."""
        if not ctx.resilient_parsing:
            for option, times in Counter(self.make_parser(ctx).parse_args(args=list(args))[2]).items():
                if times > 1 and not (option.multiple or getattr(option, "is_flag", True)):
                    ConsoleReporter().warn(f"{option.opts[0]} takes one value, so only the last of {times} counts.")
        return super().parse_args(ctx, args)


def _version(wanted: bool) -> None:
    if wanted:
        say([f"etgraph {etgraph.__version__}"])
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    # `main` takes --debug off the command line, wherever it stands. It is declared here for the help text.
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on error. Allowed anywhere.")] = False,
) -> None:
    """Load PyTorch traces into Neo4j, and ask where the time goes. New here? Try `etgraph demo`."""


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], typer.Argument(metavar="bash|zsh|fish")]) -> None:
    """Print a script that makes Tab complete commands, runs and queries.

    For bash or zsh, put eval "$(etgraph completion bash)" or its like in the shell's start-up file.
    """
    answer_shell(app, f"source_{shell}")


# Help is plain text: rich's boxes would take longer to import than most commands take to run.
_tree = typer.Typer(
    callback=_root,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
_function: Callable[..., None]
for _function in (
    *(demo.demo, capturing.capture, storing.ingest, storing.rebuild, storing.validate, storing.runs, storing.rm),
    *(asking.query, asking.cypher, comparing.diff, comparing.check, asking.what_if),
    *(viewing.report, viewing.export, viewing.browser, completion),
):
    _tree.command(cls=_Command)(_function)
_db = typer.Typer(help="Manage the private Neo4j server.", rich_markup_mode=None)
for _function in (db.start, db.stop, db.status, db.backup, db.restore, db.reset_password):
    _db.command(cls=_Command)(_function)
_tree.add_typer(_db, name="db")

app = typer.main.get_command(_tree)
