"""The command that records traces."""

from __future__ import annotations

import click

from etgraph.cli import options
from etgraph.cli.console import ConsoleReporter
from etgraph.recording.settings import STEPS, WARMUP


@click.command()
@click.argument("command", nargs=-1, required=True, metavar="-- SCRIPT [ARG]...")
@options.output("DIR", "The folder for the traces.")
@click.option("--steps", type=click.IntRange(1), default=STEPS, show_default=True, metavar="N", help="Steps to record.")
@click.option(
    "--warmup", type=click.IntRange(0), default=WARMUP, show_default=True, metavar="N", help="Steps to let pass first."
)
@click.option("--shapes/--no-shapes", default=True, help="Input shapes in the timeline.")
@click.option("--stacks", is_flag=True, help="Record Python stacks and modules too.")
@click.option("--memory", is_flag=True, help="Record allocations too.")
@click.option(
    "--execution-trace/--no-execution-trace",
    default=True,
    help="Without it, times are truer but there is no data flow.",
)
@click.option("--level", type=click.IntRange(0), metavar="N", help="Leave out etgraph.scope markers above this level.")
@click.option("--replace", is_flag=True, help="Delete an earlier capture in the folder.")
def capture(
    command: tuple[str, ...],
    output: str,
    steps: int,
    warmup: int,
    shapes: bool,
    stacks: bool,
    memory: bool,
    execution_trace: bool,
    level: int | None,
    replace: bool,
) -> None:
    """Record an unmodified script, taking optimizer steps as steps. Exits with the script's status.

    In place of SCRIPT there can be -m MODULE, or a program such as torchrun.
    """
    from etgraph.recording.script import capture_script

    status = capture_script(
        output,
        command,
        steps=steps,
        warmup=warmup,
        shapes=shapes,
        stacks=stacks,
        memory=memory,
        execution_trace=execution_trace,
        level=level,
        replace=replace,
        reporter=ConsoleReporter(),
    )
    raise SystemExit(status)
