"""Predicts step times with matching ops, kernels or annotations scaled, and names what is critical then."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np

from etgraph.analysis.paths import Paths, inferred_ns
from etgraph.analysis.replay import Factors, Timing, replay
from etgraph.analysis.schedule import Schedule
from etgraph.errors import UsageError
from etgraph.model import names
from etgraph.model.columns import NONE, Bools
from etgraph.model.kinds import Cause, WaitKind

_LARGEST_FACTOR = 1e6


@dataclass(frozen=True)
class _Pattern:
    """A glob, limited to one side by the prefix `op:` or `kernel:`."""

    text: str

    def matches(self, side: str, name: str) -> bool:
        prefix, _, rest = self.text.partition(":")
        limited = prefix in ("op", "kernel") and not rest.startswith(":")
        if limited and prefix != side:
            return False
        glob = rest if limited else self.text
        return any(glob == text or fnmatchcase(text, glob) for text in (name, name.removeprefix(names.MODULE_PREFIX)))


def predict(timing: Timing, scales: Mapping[str, float], rank: int | None) -> tuple[list[dict[str, Any]], list[str]]:
    """One row per step of a rank, or of the job; and a note on what each pattern matched."""
    for text, factor in scales.items():
        if not (math.isfinite(factor) and 0 <= factor <= _LARGEST_FACTOR):
            raise UsageError(f"The factor for {text!r} must lie between 0 and {_LARGEST_FACTOR:,.0f}, not {factor}.")
    matched: Counter[tuple[str, str]] = Counter()
    factors = [_factors(schedule, scales, matched) for schedule in timing.schedules]
    notes = []
    for text, factor in scales.items():
        ops, kernels = matched[text, "op"], matched[text, "kernel"]
        if not ops and not kernels:
            raise UsageError(
                f"No op, kernel or annotation matches {text!r}. A pattern must match the whole name, as in '*gemm*'; "
                "`etgraph query top-ops` and `top-kernels` show names."
            )
        notes.append(
            f"{text} matches {ops:,} op(s) and {kernels:,} kernel(s), scaled by {factor:g} with all inside them."
        )
    (before, recorded), after = timing.steps(rank), replay(timing, factors)
    windows, paths = after.steps(rank)
    was, now = (
        inferred_ns(np.concatenate([own.inferred for own in parts.values()]), [window.start for window in steps])
        for parts, steps in ((recorded, before), (paths, windows))
    )
    rows = []
    for index, (old, new, leader) in enumerate(zip(before, windows, _leaders(after, paths, len(windows)), strict=True)):
        length, predicted = old.end - old.start, new.end - new.start
        rows.append(
            {
                "step": old.step,
                "window_ns": length,
                "predicted_ns": predicted,
                "gain_ns": length - predicted,
                "gain_share": (length - predicted) / length if length else None,
                **leader,
                "inferred_ns": was[index],
                "predicted_inferred_ns": now[index],
                "partial": bool(old.partial),
            }
        )
    return rows, notes


def _factors(schedule: Schedule, scales: Mapping[str, float], matched: Counter[tuple[str, str]]) -> Factors:
    track = schedule.track
    ops, kernels = track.ops, track.kernels
    factors = Factors(np.ones(len(kernels)), np.ones(track.host_points))
    for text, factor in scales.items():
        pattern = _Pattern(text)
        named = ops.named(partial(pattern.matches, "op"))
        kernel_names = {name for name in set(kernels.name) if pattern.matches("kernel", name)}
        own = np.array([name in kernel_names for name in kernels.name], dtype=bool)
        matched[text, "op"] += int(named.sum())
        matched[text, "kernel"] += int(own.sum())
        points = _with_helpers(schedule, np.append(ops.nearest(named) != NONE, False)[track.inner])
        inside = np.append(points[track.open], False)
        factors.points[points] *= factor
        factors.kernels[own | inside[kernels.launch]] *= factor
    return factors


def _with_helpers(schedule: Schedule, points: Bools) -> Bools:
    """Add what other threads do on behalf of the marked stretches, as autograd's does for `backward()`."""
    track = schedule.track
    handovers = {
        (track.point(wait.waiter, wait.at_end), track.point(wait.target, wait.for_end))
        for wait in schedule.waits
        if wait.kind == WaitKind.HANDOVER
    }
    begins = {(source, int(track.thread[waiter])): waiter for waiter, source in handovers}
    for resumed, last in handovers:
        first = begins.get((resumed - 1, int(track.thread[last])))
        if first is not None and points[resumed - 1]:
            points[first - (not track.first[first]) : last] = True
    for wait in schedule.waits:
        if wait.kind == WaitKind.WORKER and not wait.for_end and points[track.open[wait.target]]:
            points[track.open[wait.waiter] : track.close[wait.waiter]] = True
    return points


def _leaders(timing: Timing, paths: Mapping[int, Paths], count: int) -> list[dict[str, Any]]:
    """The largest contributor to each path."""
    totals: list[Counter[tuple[int, str, str]]] = [Counter() for _ in range(count)]
    for index, own in paths.items():
        events, segments = timing.recordings[index], own.detail.merged()
        named = [*events.ops.name, *events.kernels.name]
        table = (segments.walk, segments.cause, segments.event, segments.duration)
        for walk, cause, event, duration in zip(*(column.tolist() for column in table), strict=True):
            totals[walk][events.rank, Cause(cause).text, named[event] if event >= 0 else names.of_thread(cause)] += (
                duration
            )
    columns = ("next_rank", "next_cause", "next_name", "next_ns")
    leaders = [[(*place, time) for place, time in own.most_common(1)] for own in totals]
    return [dict(zip(columns, own[0], strict=True)) if own else dict.fromkeys(columns) for own in leaders]
