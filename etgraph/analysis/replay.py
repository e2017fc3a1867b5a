"""Replays a run's dependency graph, all ranks together, with some of its work made faster or slower.

Only work is scaled. Every wait is the consequence of a dependency, and comes out as long as it then has to be.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from etgraph.analysis import job
from etgraph.analysis.collectives import Collective, Member, on_track
from etgraph.analysis.coverage import Coverage
from etgraph.analysis.network import Network, earliest, join
from etgraph.analysis.paths import Leg, Paths, walk
from etgraph.analysis.schedule import Edges, Schedule
from etgraph.analysis.steps import Marking, Window, find_windows, step_legs
from etgraph.analysis.track import Track
from etgraph.model import communication
from etgraph.model.columns import NONE, Floats, Ints, ints
from etgraph.model.kinds import WaitKind
from etgraph.model.recording import Kernels, Ops, Wait
from etgraph.model.traces import Comm

Meetings = list[tuple[str | None, list[tuple[int, int]]]]
"""Each matched collective's name, and its members as (recording, event)."""


@dataclass
class TimedEvents:
    """The part of a recording that decides its timing."""

    rank: int
    ops: Ops
    kernels: Kernels
    waits: list[Wait]
    markers: dict[int, int]
    step: Ints


class Timing:
    """Recordings with their dependencies and windows worked out."""

    def __init__(self, recordings: list[TimedEvents], meetings: Meetings) -> None:
        self.recordings, self.meetings = recordings, meetings
        self.schedules = [Schedule(Track(own.ops, own.kernels), own.waits) for own in recordings]
        self.collectives = [Collective([self._member(name, *place) for place in places]) for name, places in meetings]
        self.late = job.late_arrivals(self.collectives, len(recordings))
        self.collective_events: list[list[int]] = [[] for _ in recordings]
        for _, places in meetings:
            for recording, event in places:
                self.collective_events[recording].append(event)

    def _member(self, name: str | None, recording: int, event: int) -> Member:
        track = self.schedules[recording].track
        on_device = event >= len(track.ops)
        row = event - on_device * len(track.ops)
        comm = Comm(name, algorithm=communication.algorithm(track.kernels.name[row]) if on_device else None)
        return on_track(Member(row, on_device, comm, NONE, 0, 0, None, recording=recording), track)

    def steps(self, rank: int | None) -> tuple[Sequence[Window | job.JobWindow], dict[int, Paths]]:
        """The windows of one rank, or of the job; and by recording, its part of their paths."""
        own = {
            index: find_windows(self.schedules[index].track, Marking(events.markers, events.step))
            for index, events in enumerate(self.recordings)
            if rank in (None, events.rank)
        }
        if rank is None:
            skeletons = [
                job.skeleton(self.recordings[index].rank, self.schedules[index], found, self.collective_events[index])
                for index, found in own.items()
            ]
            of_job = job.job_windows(skeletons)
            return of_job, self._walked(dict(enumerate(job.job_legs(skeletons, of_job, self.late))))
        windows = [window for found in own.values() for window in found]
        legs = iter(step_legs(windows))
        return windows, self._walked({index: list(islice(legs, len(found))) for index, found in own.items()})

    def _walked(self, legs: dict[int, list[Leg]]) -> dict[int, Paths]:
        return {
            index: walk(Coverage(self.schedules[index]), {at: m.start for at, m in self.late[index].items()}, own)
            for index, own in legs.items()
            if own
        }


@dataclass
class Factors:
    kernels: Floats
    points: Floats
    """Per host point, for the stretch that follows it."""


def replay(timing: Timing, factors: list[Factors]) -> Timing:
    networks, transfers = [], []
    for schedule, late, own, factor in zip(
        timing.schedules, timing.late, timing.collective_events, factors, strict=True
    ):
        network, transfer = _scaled_network(schedule, late, own, factor)
        networks.append(network)
        transfers.append(transfer)
    first = np.cumsum([0, *(len(network.points) for network in networks)]).tolist()
    edges = [
        Edges(n.edges.source + base, n.edges.target + base, n.edges.lag)
        for n, base in zip(networks, first, strict=False)
    ]
    recorded = [schedule.track.time[n.points] for schedule, n in zip(timing.schedules, networks, strict=True)]
    meeting_edges, arrivals = _meeting_edges(timing, networks, first, transfers)
    times = earliest(np.concatenate([*recorded, arrivals]), join([*edges, meeting_edges]))
    recordings = [
        _retimed(recording, schedule.track, network.fill_forwards(times[base : base + len(network.points)]), factor)
        for recording, schedule, network, base, factor in zip(
            timing.recordings, timing.schedules, networks, first, factors, strict=False
        )
    ]
    return Timing(recordings, timing.meetings)


def _scale(amounts: Ints, factors: Floats) -> Ints:
    return np.where(factors == 1, amounts, np.rint(amounts * factors).astype(np.int64))


def _removed(wait: Wait, track: Track, factors: Factors) -> bool:
    """A blocking call or a pause that is scaled to nothing is gone, and its wait with it."""
    blocking = wait.kind in (WaitKind.SYNC, WaitKind.COPY, WaitKind.QUEUE_FULL, WaitKind.POLL)
    return blocking and factors.points[track.point(wait.waiter, wait.at_end) - 1] == 0


def _scaled_network(
    schedule: Schedule, arrivals: dict[int, Member], members: list[int], factors: Factors
) -> tuple[Network, dict[int, tuple[int, int]]]:
    """Also returns, for each collective, the point that waits for the last arrival, and how long after it comes."""
    track = schedule.track
    work = _scale(schedule.work, factors.points)
    durations = _scale(track.kernels.end - track.kernels.start, factors.kernels)
    transfer, pinned = {}, []
    for event in members:
        start, end = track.point(event, end=False), track.point(event, end=True)
        late, kernel = arrivals.get(event), event - len(track.ops)
        if kernel < 0:
            # Gloo may copy to and from a device around its wait, which is then only one stretch of the op.
            stretch = (
                schedule.work[start:end].argmax()
                if late is None
                else np.searchsorted(track.time[start + 1 : end], late.start)
            )
            end = start + int(stretch) + 1
        after = int(track.time[end]) - (late.start if late else int(track.time[end - 1]))
        lag = round(after * (factors.kernels[kernel] if kernel >= 0 else factors.points[end - 1]))
        transfer[event] = (end, lag)
        pinned += [start, end]
        if kernel >= 0:
            durations[kernel] = max(0, lag)
        else:
            work[end - 1] = min(work[end - 1], max(0, lag))
    # The fixed costs of starting a kernel stay unless the kernel is removed; an overlap scales with what it overlaps.
    source, target, lags = schedule.kernel_edges
    of_kernel = np.append(np.ones(track.host_points), np.repeat(factors.kernels, 2))
    lags = _scale(lags, np.where(lags < 0, np.minimum(of_kernel[source], 1), of_kernel[target] != 0))
    waits = schedule.wait_edges
    pace = np.append(np.where(track.first, 1, np.roll(factors.points, 1)), np.repeat(factors.kernels != 0, 2))
    keep = np.array([not _removed(wait, track, factors) for wait in schedule.edge_waits], dtype=bool)
    # Waking a helper thread is the caller's time.
    waking = np.array([wait.kind == WaitKind.HANDOVER for wait in schedule.edge_waits], dtype=bool)
    waking[waking] = track.inner[waits.target[waking] - 1] == NONE
    wait_pace = pace[waits.target]
    wait_pace[waking] = factors.points[waits.source[waking]]
    wait_lag = _scale(waits.lag, np.where(waits.lag < 0, 1, wait_pace))
    edges = join([Edges(source, target, lags), Edges(waits.source[keep], waits.target[keep], wait_lag[keep])])
    return Network(track, work, durations, edges, ints(pinned)), transfer


def _meeting_edges(
    timing: Timing, networks: list[Network], first: list[int], transfers: list[dict[int, tuple[int, int]]]
) -> tuple[Edges, Ints]:
    """A chain of extra vertices per collective, one for each arrival in recorded order: "all up to here have come"."""
    edges: list[tuple[int, int, int]] = []
    arrivals: list[int] = []

    def vertex(recording: int, point: int) -> int:
        return first[recording] + int(networks[recording].vertex[point])

    for collective in timing.collectives:
        members = sorted(collective.members, key=lambda member: member.start)
        starts, chain = [member.start for member in members], first[-1] + len(arrivals)
        arrivals += starts
        for index, member in enumerate(members):
            track = timing.schedules[member.recording].track
            own = member.event
            edges.append((vertex(member.recording, track.point(own, end=False)), chain + index, 0))
            if index:
                edges.append((chain + index - 1, chain + index, 0))
            late = timing.late[member.recording].get(own)
            awaited = chain + bisect_right(starts, late.start if late else member.start) - 1
            point, lag = transfers[member.recording][own]
            edges.append((awaited, vertex(member.recording, point), lag))
    return Edges(*(ints([edge[column] for edge in edges]) for column in range(3))), ints(arrivals)


def _retimed(events: TimedEvents, track: Track, times: Ints, factors: Factors) -> TimedEvents:
    moved = times - track.time
    start = events.ops.start + moved[track.open]
    ops = replace(events.ops, start=start, end=np.maximum(start, events.ops.end + moved[track.close]))
    kernels = replace(events.kernels, start=times[track.kernel_starts], end=times[track.kernel_starts + 1])
    return replace(
        events, ops=ops, kernels=kernels, waits=[wait for wait in events.waits if not _removed(wait, track, factors)]
    )
