"""Rebuilds a run's timeline from the store, as a Chrome trace."""

from __future__ import annotations

import gzip
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from etgraph.errors import UsageError
from etgraph.present.files import replacing
from etgraph.present.perfetto import ChromeTrace, Event
from etgraph.store.asking import Selection, check_exists
from etgraph.store.connection import Row
from etgraph.store.runs import Run, one_run
from etgraph.store.timeline import Timeline, describe_run
from etgraph.tasks.ingest import without_collection

if TYPE_CHECKING:
    from etgraph.api import Store

# Higher levels take twice as long for a tenth less.
_GZIP_LEVEL = 3


def export(store: Store, run: str, output: Path, rank: int | None) -> Path:
    with replacing(output) as scratch:

        def work(stored: list[Run]) -> tuple[list[Run], list[str]]:
            chosen = one_run(stored, run)
            return [chosen], _write(store, chosen, rank, scratch, packed=output.suffix.lower() == ".gz")

        with without_collection():
            warnings = store._consistently(work)
    for warning in warnings:
        store._reporter.warn(warning)
    return output


def _write(store: Store, run: Run, rank: int | None, path: Path, *, packed: bool) -> list[str]:
    """Returns what the user should know about the file."""
    check_exists(store._connection, Selection([run], rank))
    properties, every = describe_run(store._connection, run)
    ranks = [row for row in every if rank in (None, row["rank"])]
    timeline = Timeline(store._connection, run, [row["rank"] for row in ranks])
    streams = timeline.streams()
    if not timeline.threads and not streams:
        what = run.name if rank is None else f"Rank {rank} of {run.name}"
        raise UsageError(f"{what} has no timeline, so there are no times to export. Ingest it with its timeline.")
    trace = ChromeTrace(properties, ranks, timeline.threads, streams, timeline.launches(), timeline.thread_of)
    left = total = sum(row["ops"] + row["kernels"] for row in ranks)
    with store._reporter.task("Exporting", total) as advance, path.open("wb") as file:

        def written(amount: int) -> None:
            nonlocal left
            left -= amount
            advance(amount)

        with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) if packed else nullcontext(file) as out:
            for piece in trace.encode(_events(timeline, trace, written, job=len(ranks) > 1)):
                out.write(piece)
    untimed = f"{left:,} of {total:,} ops and kernels have no recorded time, and are left out."
    return [untimed] * bool(left) + _clock_warnings(ranks)


def _events(timeline: Timeline, trace: ChromeTrace, written: Callable[[int], None], *, job: bool) -> Iterator[Event]:
    for row in timeline.ops():
        yield trace.op(row)
        written(1)
    for row in timeline.kernels():
        yield from trace.kernel(row)
        written(1)
    for row in timeline.waits():
        yield from trace.wait(row)
    for step in timeline.steps():
        if job or step["rank"] is not None:
            yield from trace.path(step, timeline.path(step))
    yield from trace.counters(timeline.queues())


def _clock_warnings(ranks: list[Row]) -> list[str]:
    offset = max(abs(row.get("clock_offset_ns", 0)) for row in ranks)
    if len(ranks) == 1 or not offset:
        return []
    return [
        f"The ranks' clocks are up to {offset / 1e6:,.3f} ms from the first rank's. Each rank keeps its recorded "
        "times, and the job's path is on the first rank's clock."
    ]
