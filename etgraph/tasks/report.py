"""Gathers what the HTML report shows, and writes it."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from etgraph.errors import UsageError
from etgraph.present.files import replacing
from etgraph.present.report.contents import Comparison, Detail, Events
from etgraph.present.report.page import page
from etgraph.present.report.timeline import MOST_EVENTS
from etgraph.present.tables import Row
from etgraph.result import Result
from etgraph.store.asking import Selection, ask
from etgraph.store.runs import Run, select_runs
from etgraph.store.timeline import Timeline, describe_run
from etgraph.version import __version__

if TYPE_CHECKING:
    from etgraph.api import Store

# The timeline has a row for each rank's path, and more than this no longer fit a screen.
_MOST_RANKS = 16


def report(store: Store, runs: list[str], tags: list[str], output: Path) -> Path:
    def work(stored: list[Run]) -> tuple[list[Run], tuple[Detail, Comparison]]:
        chosen = select_runs(stored, runs, tags)
        if not chosen:
            raise UsageError("The store is empty. Add a run with `etgraph ingest FOLDER`, or try `etgraph demo`.")
        comparison = _compare(store, chosen) if len(chosen) > 1 else Comparison()
        timed = [run for row in comparison.trend[-1:] for run in chosen if run.name == row["run"]]
        latest = max(timed or chosen, key=lambda run: run.recorded_at or run.ingested_at)
        return chosen, (_detail(store, latest), comparison)

    with replacing(output) as scratch:
        detail, comparison = store._consistently(work)
        scratch.write_bytes(page(detail, comparison, __version__).encode())
    return output


def _ask(store: Store, name: str, runs: list[Run]) -> Result:
    catalogue = store._catalogue()
    return ask(store._connection, catalogue, catalogue[name], Selection(runs), {}, store._reporter)


def _compare(store: Store, runs: list[Run]) -> Comparison:
    trend = _ask(store, "trend", runs)
    if len(trend) < 2:
        return Comparison(trend, notes=["Fewer than two of the chosen runs have a timeline, so none are compared."])
    diff = store.diff(trend[-2]["run"], trend[-1]["run"])
    return Comparison(trend, diff, list(dict.fromkeys(trend.notes + diff.notes)))


def _detail(store: Store, run: Run) -> Detail:
    properties, ranks = describe_run(store._connection, run)
    findings = _ask(store, "anti-patterns", [run])
    detail = Detail(
        run=properties,
        ranks=ranks,
        path=_ask(store, "critical-path", [run]),
        breakdown=_ask(store, "step-breakdown", [run]),
        findings=findings,
        stragglers=_ask(store, "stragglers", [run]),
        queues=_ask(store, "queue-depth", [run]),
        devices=_ask(store, "device-time", [run]),
        top_ops=() if "timeline" in run.has else _ask(store, "top-ops", [run]),
        notes=findings.notes,
    )
    if detail.total_ns:
        with store._reporter.task("Reading the timeline"):
            detail.events = _events(store, run, detail)
    return detail


def _events(store: Store, run: Run, detail: Detail) -> Events:
    on_path = Counter({row["rank"]: 0 for row in detail.breakdown})
    for row in detail.timed:
        on_path[row["rank"]] += row["critical_ns"]
    timeline = Timeline(store._connection, run, [rank for rank, _ in on_path.most_common(_MOST_RANKS)])
    ops, op_count = timeline.longest("Op", MOST_EVENTS)
    kernels, kernel_count = timeline.longest("Kernel", MOST_EVENTS)
    for op in ops:
        op["thread"] = timeline.thread_of(op["id"])
    steps = timeline.steps()
    paths: dict[int | None, list[Row]] = {}
    for step in steps:
        segments = timeline.path(step)
        for row in segments:
            if row["stream"] is None:
                row["thread"] = row["id"] if row["between"] else timeline.thread_of(row["id"])
        paths.setdefault(step["rank"], []).extend(segments)
    main = [step for step in steps if step["rank"] == steps[0]["rank"]]
    return Events(timeline.threads, ops, kernels, op_count, kernel_count, paths, main, timeline.queues())
