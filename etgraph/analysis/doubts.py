"""Why a step's verdict may be wrong. Each doubt is one sentence, which travels with the answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from etgraph.analysis.coverage import Coverage
from etgraph.analysis.job import rank_paths
from etgraph.analysis.paths import Lane, Segments
from etgraph.analysis.schedule import Schedule
from etgraph.analysis.steps import Marking, Window, earlier_work
from etgraph.model import names
from etgraph.model.columns import NONE, Bools, Ints, add_up, groups, ints, take, where
from etgraph.model.intervals import Union
from etgraph.model.kinds import Cause
from etgraph.model.rank import Rank, Wait
from etgraph.model.traces import Suspicion

# A step without a doubt should be within 5% of the truth. This leaves room for errors too small to see.
_MATERIAL = 0.04
# Queued kernels follow each other, kernels their launches, and syncs their kernels within this long.
_ORDINARY_NS, _TIMES_USUAL = 20_000, 4
# The least share of a step's launches whose kernels are missing. One that mattered also shows as a gap or a wait.
_LOST_SHARE = 0.02
# A host is seldom more steps ahead of its device than this.
_STEPS_AHEAD = 2
_HOST_CAUSES = (Cause.HOST, Cause.UNTRACED, Cause.INPUT)
# A device that the host leaves idle for less of a step than this is not waiting for the host.
_IDLE_SHARE = 0.1

_UNRECORDED = "{} of the step is unrecorded: it waited for work that the trace lacks, or for a rank not yet recording."
_GAPS = "{} of the step is gaps between queued kernels, with no cause in the trace. Kernels may be missing there."
_SLOW = "{} of the step goes to kernels that start late or syncs that return late. Unseen work may have held them."
_OVERHEAD = "{} of the step is the profiler's own work, which the job does not have when it is not recorded."
_UNMATCHED = "{} of the step is in collectives that were not found on all their ranks, so waiting counts as transfer."
_BUSY = "{} of the path is on the host although the device is busy meanwhile. A wait for the device may be missed."


class Doubt(NamedTuple):
    kind: str
    """What the doubts of several ranks or steps have in common."""
    text: str


class Witness:
    """One rank, as far as it gives cause for doubt."""

    def __init__(self, rank: Rank, lane: Lane, suspicions: Sequence[Suspicion], unmatched: Ints) -> None:
        """`unmatched` are the nodes of its collectives that lack a rank."""
        self._rank, self._lane, self._suspicions, self._unmatched = rank, lane, suspicions, unmatched
        self._track = lane.schedule.track

    def weigh(self, segments: Segments) -> dict[str, Ints]:
        """For each sentence, how much of each of this rank's segments it is about."""
        track, coverage = self._track, self._lane.coverage
        cause, length, ops = segments.cause, segments.duration, len(track.ops)
        late = (cause == Cause.LAUNCH) & np.isin(segments.node, ops + where(self._late))
        late |= (cause == Cause.HOST) & np.isin(segments.inner, coverage.syncs) & (length > _ORDINARY_NS)
        profiler = where(track.ops.named(lambda name: name.endswith(names.PROFILER_OVERHEAD)))
        on_host = np.isin(cause, _HOST_CAUSES)
        weights = {
            _UNRECORDED: length * (cause == Cause.UNRECORDED),
            _GAPS: length * ((cause == Cause.DEVICE_GAP) & (length > _ORDINARY_NS)),
            _SLOW: length * late,
            _OVERHEAD: length * np.isin(segments.node, profiler),
            _UNMATCHED: length * ((cause == Cause.COMM) & np.isin(segments.node, self._unmatched)),
            _BUSY: self._busy.overlap(segments.start, segments.end) * on_host,
        }
        for suspicion in self._suspicions:
            spans = Union(suspicion.start, suspicion.end)
            weights[f"{{}} of the step {suspicion.text}."] = spans.overlap(segments.start, segments.end)
        return weights

    @cached_property
    def _busy(self) -> Union:
        return Union(self._track.kernels.start, self._track.kernels.end)

    def of_recording(self, marking: Marking, windows: Sequence[Window]) -> list[list[Doubt]]:
        """Per step: what is wrong with the recording, wherever the path runs."""
        if not windows:
            return []
        always, lost = list(self._throughout()), self._lost(marking, windows)
        earlier = self._earlier_work(windows[0])
        found = []
        for window, missing in zip(windows, lost, strict=True):
            found.append([*always, *missing])
            share = earlier.within(window.start, window.end) / max(window.end - window.start, 1)
            if share >= _MATERIAL and window.marker != NONE:
                text = f"For {share:.0%} of the step the device is still at work that was queued before the first step."
                found[-1].append(Doubt("earlier", text))
        return found

    def _earlier_work(self, first: Window) -> Union:
        """Recorded or not: a stream whose first kernel starts long after its launch was busy until then."""
        seen, firsts = earlier_work(self._track, first), ints([span.start for span in self._track.streams.values()])
        launch = self._track.kernels.launch[firsts]
        held = firsts[self._late[firsts] & (take(self._track.ops.start, launch) < first.end)]
        until = self._track.kernels.start[held]
        return Union(np.append(seen.start, until - self._lane.coverage.latency[held]), np.append(seen.end, until))

    @cached_property
    def _late(self) -> Bools:
        coverage = self._lane.coverage
        return coverage.latency > max(_ORDINARY_NS, _TIMES_USUAL * coverage.usual_latency)

    def _throughout(self) -> Iterator[Doubt]:
        rank = self._rank
        if rank.lost_events:
            yield Doubt("cut", "Records of the timeline were lost, so work may be missing from the step.")
        if rank.thinned:
            yield Doubt("thinned", "Many ops were removed from the timeline, and their time counts as untraced.")
        if not len(self._track.kernels) and (sign := self._sign_of_device()):
            yield Doubt(
                "no kernels",
                f"Device time is missing: {sign}, but the timeline has no kernels. "
                "What counts as host time may be waiting for the device.",
            )

    def _sign_of_device(self) -> str | None:
        rank = self._rank
        if len(self._lane.coverage.lost_launches):
            return "kernels are launched"
        places = {value.device for value in rank.flow.values} | set(rank.memory.device if rank.memory else ())
        if devices := sorted(place for place in places if place and not place.startswith(("cpu", "meta"))):
            return f"tensors are on {devices[0][:40]}"
        return "ops that need a device are called" if rank.ops.named(names.is_device_op).any() else None

    def _lost(self, marking: Marking, windows: Sequence[Window]) -> list[list[Doubt]]:
        track, coverage = self._track, self._lane.coverage
        lost, ops = coverage.lost_launches, track.ops
        if not len(lost) or not len(track.kernels):
            return [[] for _ in windows]
        # A kernel can run until the host next waits for the whole device, and so into later steps.
        drains = coverage.syncs[ops.named(names.is_device_sync)[coverage.syncs]]
        until = take(ops.end[drains], np.searchsorted(ops.start[drains], ops.start[lost]), int(track.time.max()))
        graphs: Bools = ops.named(lambda name: "Graph" in name)[lost]
        calls = groups(marking.step[: len(ops)][track.launching])
        found = []
        for index, window in enumerate(windows):
            recent = windows[max(index - _STEPS_AHEAD, 0)]
            since = recent.start if recent.marker == NONE else ops.start[recent.marker]
            own = marking.step[lost] == window.step
            reaching = own | ((ops.start[lost] >= since) & (ops.start[lost] < window.end) & (until > window.start))
            count, whole = int(np.count_nonzero(reaching)), len(calls.get(window.step, ()))
            text = f"{count:,} launch(es) in or just before the step have no kernels, so device time is missing."
            serious = np.any(graphs & reaching) or (count and count >= _LOST_SHARE * (whole + count))
            found.append([Doubt("lost", text)] if serious else [])
        return found


def undecided(lane: Lane, windows: list[Window], path: Segments, other_waits: list[Wait] | None) -> list[Suspicion]:
    """Where the path would have other causes if the waits that the evidence leaves open were the other ones."""
    if other_waits is None or not len(path):
        return []
    schedule = Schedule(lane.schedule.track, other_waits)
    other = rank_paths([Lane(schedule, Coverage(schedule), lane.late)], 0, windows).detail
    edges = np.union1d(path.start, other.start)
    ours, theirs = (np.searchsorted(own.start, edges, side="right") - 1 for own in (path, other))
    differ = path.cause[ours] != other.cause[theirs]
    text = (
        "may have another cause: things end at the same moment there, and the trace does not say which was waited for"
    )
    return [Suspicion(text, edges[differ], np.minimum(path.end[ours], other.end[theirs])[differ])]


def of_paths(witnesses: Sequence[Witness], segments: Segments, walks: int) -> list[list[Doubt]]:
    """Per walk: the doubts about what it passes through."""
    times: dict[str, Ints] = defaultdict(lambda: np.zeros(walks, dtype=np.int64))
    for lane, rows in groups(segments.lane).items():
        own = segments.part(rows)
        for text, weights in witnesses[lane].weigh(own).items():
            times[text] += add_up(own.walk, weights, walks)
    length = np.maximum(add_up(segments.walk, segments.duration, walks), 1)
    on_host = add_up(segments.walk, segments.duration * np.isin(segments.cause, _HOST_CAUSES), walks)
    contradicted = (2 * on_host > length) & (on_host - times.pop(_BUSY, 0) <= _IDLE_SHARE * length)
    found: list[list[Doubt]] = [[] for _ in range(walks)]
    # Several small reasons add up; the largest then speaks for them.
    for walk in where(sum(times.values(), np.zeros(walks, dtype=np.int64)) >= _MATERIAL * length).tolist():
        ranked = sorted(times, key=lambda text: -times[text][walk])
        shown = [text for text in ranked if times[text][walk] >= _MATERIAL * length[walk]] or ranked[:1]
        found[walk] = [Doubt(text, text.format(f"{times[text][walk] / length[walk]:.0%}")) for text in shown]
    for walk in where(contradicted).tolist():
        found[walk].append(Doubt(_BUSY, _BUSY.format(f"{on_host[walk] / length[walk]:.0%}")))
    return found


def of_clock(rank: int, offset: int, matches: int) -> list[Doubt]:
    """With one or two collectives, any two recordings can be made to agree."""
    text = f"Rank {rank}'s clock was moved on the evidence of {matches} collective(s), so who waited may be wrong."
    return [Doubt("clock", text)] if offset and matches <= 2 else []


def of_ranks(doubts: Sequence[tuple[int, Sequence[Doubt]]]) -> list[Doubt]:
    """The doubts about the ranks' recordings of one step, each kind once."""
    by_kind: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for number, own in doubts:
        for doubt in own:
            by_kind[doubt.kind].append((number, doubt.text))
    return [
        Doubt(kind, f"Rank {number}{f' (and {len(others):,} more)' if others else ''}: {text}")
        for kind, ((number, text), *others) in by_kind.items()
    ]
