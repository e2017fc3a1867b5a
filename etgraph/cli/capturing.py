"""The command that records traces."""

from typing import Annotated

from typer import Argument, Option

from etgraph.cli.console import ConsoleReporter
from etgraph.recording.settings import STEPS, WARMUP


def capture(
    command: Annotated[list[str], Argument(metavar="-- SCRIPT [ARG]...")],
    output: Annotated[str, Option("--output", "-o", metavar="DIR", help="The folder for the traces.")],
    steps: Annotated[int, Option(min=1, metavar="N", help="Steps to record.")] = STEPS,
    warmup: Annotated[int, Option(min=0, metavar="N", help="Steps to let pass first.")] = WARMUP,
    shapes: Annotated[bool, Option(help="Input shapes in the timeline.")] = True,
    stacks: Annotated[bool, Option("--stacks", help="Record Python stacks and modules too.")] = False,
    memory: Annotated[bool, Option("--memory", help="Record allocations too.")] = False,
    execution_trace: Annotated[bool, Option(help="Without it, times are truer but there is no data flow.")] = True,
    level: Annotated[
        int | None, Option(min=0, metavar="N", help="Leave out etgraph.scope markers above this level.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Delete an earlier capture in the folder.")] = False,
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
