"""Critical paths: stand at a moment, ask what it was waiting for, and follow the answer back in time."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from etgraph.analysis.coverage import Coverage
from etgraph.analysis.schedule import Schedule
from etgraph.analysis.track import KERNEL_CAUSES
from etgraph.model.columns import NONE, Ints, groups, ints
from etgraph.model.intervals import Union
from etgraph.model.kinds import Cause, KernelKind, WaitKind


class Arrival(NamedTuple):
    """The late rank that a collective waited for: when it came, and its lane and node."""

    time: int
    lane: int
    node: int


@dataclass
class Lane:
    """One rank, as a path sees it."""

    schedule: Schedule
    coverage: Coverage
    late: dict[int, Arrival] = field(default_factory=dict)
    """By node: the collectives in which this rank had to wait."""


@dataclass
class Segments:
    """Stretches of time, ordered by walk and then by time. A negative `node` stands for thread `-1 - node`."""

    walk: Ints
    lane: Ints
    start: Ints
    end: Ints
    cause: Ints
    node: Ints
    inner: Ints
    """The innermost op, where `node` is the operator or loader call around it."""

    def __len__(self) -> int:
        return len(self.walk)

    @property
    def duration(self) -> Ints:
        return self.end - self.start

    def part(self, rows: Ints) -> Segments:
        return Segments(*(column[rows] for column in vars(self).values()))

    def merged(self) -> Segments:
        """Neighbours with the same cause and node as one segment."""
        opens = np.ones(len(self), dtype=bool)
        opens[1:] = np.any([np.diff(column) != 0 for column in (self.walk, self.lane, self.cause, self.node)], axis=0)
        result = self.part(np.flatnonzero(opens))
        result.end = self.end[np.roll(opens, -1)]
        return result


class Walker:
    """Collects walks, then turns them all into segments at once. With `crossing`, walks go over to late ranks."""

    def __init__(self, lanes: list[Lane], *, crossing: bool = False) -> None:
        self._lanes, self._crossing = lanes, crossing
        self._pieces: list[tuple[int, ...]] = []
        self._ranges: list[tuple[int, ...]] = []
        self._inferred: dict[int, list[tuple[int, int]]] = {}
        self._walk = -1
        self._lane = self._start = self._now = 0

    def walk(self, lane: int, point: int, start: int, end: int) -> None:
        """Tile [start, end] with what `point` was waiting for. Walks are numbered from 0."""
        self._walk += 1
        self._lane, self._start, self._now = lane, start, end
        track = self._lanes[lane].schedule.track
        # The recorded end of a step can lie a little after its last point.
        node, _ = track.moment(point)
        self._back_to(int(track.time[point]), Cause.UNTRACED if point < track.host_points else Cause.DEVICE_GAP, node)
        seen = set()
        while self._now > start:
            track = self._lanes[self._lane].schedule.track
            following = None
            if (self._lane, point) not in seen:
                seen.add((self._lane, point))
                following = self._on_host(point) if point < track.host_points else self._on_device(point)
            if following is None:
                self._from_nowhere(point)
                return
            point = following

    def inferred_ns(self, walk: int) -> int:
        """How much of a walk lies inside waits that were inferred."""
        spans = self._inferred.get(walk, [])
        return Union(ints([start for start, _ in spans]), ints([end for _, end in spans])).total

    def _back_to(self, time: int, cause: int, node: int, inner: int | None = None) -> None:
        time = max(time, self._start)
        if time < self._now:
            self._pieces.append(
                (self._walk, self._lane, time, self._now, cause, node, node if inner is None else inner)
            )
            self._now = time

    def _on_host(self, point: int) -> int | None:
        schedule = self._lanes[self._lane].schedule
        track = schedule.track
        stop = int(schedule.stop[point])
        if stop < point:
            first = max(stop, stop + int(np.searchsorted(track.time[stop:point], self._start, side="right")) - 1)
            self._ranges.append((self._walk, self._lane, first, point, self._start, self._now))
            self._now = max(self._start, min(self._now, int(track.time[stop])))
            return stop
        node, at_end = track.moment(point)
        if at_end and track.gloo[node]:
            return self._through(node, Cause.COMM)
        binding = schedule.binding.get(point)
        if binding is None:
            return None
        source, wait = int(schedule.source[point]), binding.wait
        if wait.kind == WaitKind.DISPATCH or (wait.kind == WaitKind.WORKER and track.gloo[node]):
            self._back_to(int(track.time[source]), Cause.LAUNCH, node)
        else:
            # Waking a helper is the caller's time; so is waking up again.
            handing_over = wait.kind == WaitKind.HANDOVER and track.inner[point - 1] == NONE
            place = source if handing_over and track.inner[source] != NONE and not at_end else point - 1
            inner = NONE if track.first[point] and place != source else int(track.inner[place])
            if inner == NONE:
                self._back_to(int(track.time[source]), Cause.UNTRACED, -1 - int(track.thread[point]))
            else:
                cause = self._lanes[self._lane].coverage.host_cause[place]
                self._back_to(int(track.time[source]), int(cause), int(track.charge[1][inner]), inner)
        self._note_inferred(point)
        return source

    def _on_device(self, point: int) -> int | None:
        schedule = self._lanes[self._lane].schedule
        track = schedule.track
        node = point // 2
        if point % 2:
            return self._through(node, KERNEL_CAUSES[KernelKind(track.kernels.kind[node - len(track.ops)])])
        source = int(schedule.source[point])
        if source == NONE:
            return None
        if overdue := self._lanes[self._lane].coverage.overdue.get(node - len(track.ops)):
            self._back_to(*overdue, node)
        self._back_to(int(track.time[source]), Cause.LAUNCH if source < track.host_points else Cause.DEVICE_GAP, node)
        self._note_inferred(point)
        return source

    def _through(self, node: int, cause: Cause) -> int:
        """From the end of a kernel or Gloo collective to its start, or to the start of the rank it waited for."""
        lane = self._lanes[self._lane]
        begin = lane.schedule.track.point(node, end=False)
        if (late := lane.late.get(node)) is not None:
            self._back_to(late.time, cause, node)
            if self._crossing and self._now > self._start:
                self._lane = late.lane
                return self._lanes[late.lane].schedule.track.point(late.node, end=False)
            cause = Cause.COMM_WAIT
        self._back_to(int(lane.schedule.track.time[begin]), cause, node)
        return begin

    def _note_inferred(self, point: int) -> None:
        binding = self._lanes[self._lane].schedule.binding.get(point)
        if binding is not None and binding.wait.inferred:
            self._inferred.setdefault(self._walk, []).append((max(binding.since, self._start), self._now))

    def _from_nowhere(self, point: int) -> None:
        """Nothing in the trace explains the rest: a thread or stream begins here."""
        lane = self._lanes[self._lane]
        track, node = lane.schedule.track, point // 2
        if point < track.host_points:
            node = -1 - int(track.thread[point])
            self._back_to(lane.coverage.began, Cause.UNTRACED, node)
        self._back_to(self._start, Cause.UNRECORDED, node)

    def segments(self) -> Segments:
        parts = [np.array(self._pieces, dtype=np.int64).reshape(-1, 7).T]
        ranges = np.array(self._ranges, dtype=np.int64).reshape(-1, 6)
        for lane, rows in groups(ranges[:, 1]).items():
            track = self._lanes[lane].schedule.track
            walk, _, first, last, start, end = ranges[rows].T
            source = np.repeat(np.arange(len(rows)), last - first)
            point = first[source] + np.arange(len(source)) - (np.cumsum(last - first) - (last - first))[source]
            begins, ends = np.maximum(track.time[point], start[source]), np.minimum(track.time[point + 1], end[source])
            keep = ends > begins
            point, inner = point[keep], track.inner[point[keep]]
            bare = -1 - track.thread[point]
            node = np.where(inner == NONE, bare, track.charge[1][inner])
            lanes, cause = np.full(len(point), lane), self._lanes[lane].coverage.host_cause[point]
            columns = [walk[source[keep]], lanes, begins[keep], ends[keep], cause, node]
            parts.append(np.array([*columns, np.where(inner == NONE, bare, inner)]))
        table = np.concatenate(parts, axis=1)
        return Segments(*table[:, np.lexsort((table[2], table[0]))])
