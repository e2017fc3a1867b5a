"""Replays a run's dependency graph, all ranks together, with some of its work made faster or slower.

Only work is scaled. Every wait is the consequence of a dependency, and comes out as long as it then has to be.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from etgraph.analysis import job
from etgraph.analysis.collectives import Collective, Member
from etgraph.analysis.coverage import Coverage
from etgraph.analysis.network import Network, earliest, join
from etgraph.analysis.paths import Lane
from etgraph.analysis.schedule import Edges, Schedule
from etgraph.analysis.steps import Marking, Window, find_windows
from etgraph.analysis.track import Track
from etgraph.model import communication
from etgraph.model.columns import NONE, Floats, Ints, ints
from etgraph.model.kinds import WaitKind
from etgraph.model.rank import Kernels, Ops, Wait
from etgraph.model.traces import Comm

Meetings = list[tuple[str | None, list[tuple[int, int]]]]
"""Each matched collective's name, and its members as (lane, node)."""


@dataclass
class Recording:
    """The part of a rank that decides its timing."""

    number: int
    ops: Ops
    kernels: Kernels
    waits: list[Wait]
    markers: dict[int, int]
    step: Ints


class Timing:
    """Ranks with their dependencies, windows and paths worked out."""

    def __init__(self, ranks: list[Recording], meetings: Meetings) -> None:
        self.ranks, self.meetings = ranks, meetings
        self.schedules = [Schedule(Track(rank.ops, rank.kernels), rank.waits) for rank in ranks]
        self.collectives = [
            Collective([self._member(name, lane, node) for lane, node in members]) for name, members in meetings
        ]
        self.lanes: list[Lane] = job.make_lanes(self.schedules, list(map(Coverage, self.schedules)), self.collectives)
        self.rank_windows: list[list[Window]] = [
            find_windows(schedule.track, Marking(rank.markers, rank.step))
            for rank, schedule in zip(ranks, self.schedules, strict=True)
        ]

    def _member(self, name: str | None, lane: int, node: int) -> Member:
        ops, kernels = self.ranks[lane].ops, self.ranks[lane].kernels
        on_device = node >= len(ops)
        row, events = (node - len(ops), kernels) if on_device else (node, ops)
        comm = Comm(name, algorithm=communication.algorithm(kernels.name[row]) if on_device else None)
        return Member(lane, row, on_device, comm, NONE, int(events.start[row]), int(events.end[row]), None)

    def steps(self, lane: int | None) -> tuple[Sequence[Window | job.JobWindow], job.Paths]:
        """The windows and paths of one lane, or of the job."""
        if lane is None:
            windows = job.job_windows(self.rank_windows)
            return windows, job.job_paths(self.lanes, windows)
        return self.rank_windows[lane], job.rank_paths(self.lanes, lane, self.rank_windows[lane])


@dataclass
class Factors:
    kernels: Floats
    points: Floats
    """Per host point, for the stretch that follows it."""


def replay(timing: Timing, factors: list[Factors]) -> Timing:
    networks, transfers = [], []
    members: list[list[int]] = [[] for _ in timing.ranks]
    for _, meeting in timing.meetings:
        for lane, node in meeting:
            members[lane].append(node)
    for rank_lane, own, factor in zip(timing.lanes, members, factors, strict=True):
        network, transfer = _scaled_network(rank_lane, own, factor)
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
    ranks = [
        _retimed(rank, schedule.track, network.fill_forwards(times[base : base + len(network.points)]), factor)
        for rank, schedule, network, base, factor in zip(
            timing.ranks, timing.schedules, networks, first, factors, strict=False
        )
    ]
    return Timing(ranks, timing.meetings)


def _scale(amounts: Ints, factors: Floats) -> Ints:
    return np.where(factors == 1, amounts, np.rint(amounts * factors).astype(np.int64))


def _removed(wait: Wait, track: Track, factors: Factors) -> bool:
    """A blocking call or a pause that is scaled to nothing is gone, and its wait with it."""
    blocking = wait.kind in (WaitKind.SYNC, WaitKind.COPY, WaitKind.QUEUE_FULL, WaitKind.POLL)
    return blocking and factors.points[track.point(wait.waiter, wait.at_end) - 1] == 0


def _scaled_network(lane: Lane, members: list[int], factors: Factors) -> tuple[Network, dict[int, tuple[int, int]]]:
    """Also returns, for each collective, the point that waits for the last arrival, and how long after it comes."""
    schedule, track = lane.schedule, lane.schedule.track
    work = _scale(schedule.work, factors.points)
    durations = _scale(track.kernels.end - track.kernels.start, factors.kernels)
    transfer, pinned = {}, []
    for node in members:
        start, end = track.point(node, end=False), track.point(node, end=True)
        late, kernel = lane.late.get(node), node - len(track.ops)
        if kernel < 0:
            # Gloo may copy to and from a device around its wait, which is then only one stretch of the op.
            stretch = (
                schedule.work[start:end].argmax()
                if late is None
                else np.searchsorted(track.time[start + 1 : end], late.time)
            )
            end = start + int(stretch) + 1
        after = int(track.time[end]) - (late.time if late else int(track.time[end - 1]))
        lag = round(after * (factors.kernels[kernel] if kernel >= 0 else factors.points[end - 1]))
        transfer[node] = (end, lag)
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
    """A chain of extra nodes per collective, one for each arrival in recorded order: "all up to here have come"."""
    edges: list[tuple[int, int, int]] = []
    arrivals: list[int] = []

    def node(lane: int, point: int) -> int:
        return first[lane] + int(networks[lane].node[point])

    for collective in timing.collectives:
        members = sorted(collective.members, key=lambda member: member.start)
        starts, chain = [member.start for member in members], first[-1] + len(arrivals)
        arrivals += starts
        for index, member in enumerate(members):
            track = timing.schedules[member.lane].track
            own = job.node_of(member, track)
            edges.append((node(member.lane, track.point(own, end=False)), chain + index, 0))
            if index:
                edges.append((chain + index - 1, chain + index, 0))
            late = timing.lanes[member.lane].late.get(own)
            awaited = chain + bisect_right(starts, late.time if late else member.start) - 1
            point, lag = transfers[member.lane][own]
            edges.append((awaited, node(member.lane, point), lag))
    return Edges(*(ints([edge[column] for edge in edges]) for column in range(3))), ints(arrivals)


def _retimed(rank: Recording, track: Track, times: Ints, factors: Factors) -> Recording:
    moved = times - track.time
    start = rank.ops.start + moved[track.open]
    ops = replace(rank.ops, start=start, end=np.maximum(start, rank.ops.end + moved[track.close]))
    kernels = replace(rank.kernels, start=times[track.kernel_starts], end=times[track.kernel_starts + 1])
    return replace(
        rank, ops=ops, kernels=kernels, waits=[wait for wait in rank.waits if not _removed(wait, track, factors)]
    )
