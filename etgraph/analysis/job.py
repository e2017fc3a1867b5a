"""The steps of a job as a whole, and the path that crosses its ranks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from etgraph.analysis.collectives import Collective, Member, awaited
from etgraph.analysis.coverage import Coverage
from etgraph.analysis.paths import Arrival, Lane, Segments, Walker
from etgraph.analysis.schedule import Schedule
from etgraph.analysis.steps import Window
from etgraph.analysis.track import Track
from etgraph.model.columns import NONE


@dataclass
class JobWindow:
    step: int
    start: int
    end: int
    lane: int
    last_point: int
    partial: bool


@dataclass
class Paths:
    """The critical path of each window in turn, down to the innermost op."""

    detail: Segments
    inferred_ns: list[int]


def node_of(member: Member, track: Track) -> int:
    return member.row + member.on_device * len(track.ops)


def make_lanes(schedules: list[Schedule], coverages: list[Coverage], collectives: list[Collective]) -> list[Lane]:
    lanes = [Lane(*entry) for entry in zip(schedules, coverages, strict=True)]
    for collective in collectives:
        for member in collective.members if collective.comparable else ():
            # A host op's points can differ a little from its recorded span, and paths go by points.
            track = schedules[member.lane].track
            member.start, member.end = (
                int(track.time[track.point(node_of(member, track), end)]) for end in (False, True)
            )
        for member, late in zip(collective.members, awaited(collective), strict=True):
            if late is not None:
                own, other = (node_of(m, schedules[m.lane].track) for m in (member, late))
                lanes[member.lane].late[own] = Arrival(late.start, late.lane, other)
    return lanes


def job_windows(windows: list[list[Window]]) -> list[JobWindow]:
    """From the previous job step's end, or for the first from the latest start, to the latest end."""
    marked = [[window for window in own if window.marker != NONE] for own in windows]
    windows = marked if any(marked) else windows
    by_step: dict[int, list[tuple[int, Window]]] = defaultdict(list)
    for lane, own in enumerate(windows):
        for window in own:
            by_step[window.step].append((lane, window))
    lanes = sum(1 for own in windows if own)
    found: list[JobWindow] = []
    for step, parts in sorted(by_step.items()):
        lane, last = max(parts, key=lambda part: part[1].end)
        follows = bool(found) and step == found[-1].step + 1
        start = found[-1].end if follows else max([w.start for _, w in parts] + [w.end for w in found[-1:]])
        partial = len(parts) < lanes or any(window.partial for _, window in parts)
        found.append(JobWindow(step, start, max(start, last.end), lane, last.last_point, partial))
    return found


def rank_paths(lanes: list[Lane], lane: int, windows: list[Window]) -> Paths:
    walker = Walker(lanes)
    for window in windows:
        walker.walk(lane, window.last_point, window.start, window.end)
    return Paths(walker.segments(), [walker.inferred_ns(walk) for walk in range(len(windows))])


def job_paths(lanes: list[Lane], windows: list[JobWindow]) -> Paths:
    walker = Walker(lanes, crossing=True)
    for window in windows:
        walker.walk(window.lane, window.last_point, window.start, window.end)
    return Paths(walker.segments(), [walker.inferred_ns(walk) for walk in range(len(windows))])
