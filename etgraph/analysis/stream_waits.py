"""Kernels that wait for an event recorded on another stream.

`cudaStreamWaitEvent` names neither stream nor event in a trace. Without a `cuda_sync` record, the wait holds back the
next kernel of some stream until a kernel issued earlier on another has ended, and timing has to tell which.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import numpy as np

from etgraph.analysis.issue_order import IssueOrder, Stream
from etgraph.analysis.track import Track
from etgraph.model.columns import NONE, UNKNOWN, take, where
from etgraph.model.kinds import OpKind, WaitKind
from etgraph.model.rank import Wait
from etgraph.model.traces import SyncRecord

# A kernel begins within about 20 microseconds of its launch, and 5 of the one before it, unless something holds it.
_LAUNCH_LATENCY_NS = 20_000
_QUEUED_LATENCY_NS = 5_000
# A released kernel begins this soon after the kernel that it waited for; rounding can put it a little earlier.
_RELEASE_NS = 50_000
_ROUNDING_NS = 1_000


def event_waits(
    track: Track, order: IssueOrder, records: dict[int, SyncRecord], call_of: dict[int, int]
) -> Iterator[Wait]:
    if len(order.streams) < 2:
        return
    ops = track.ops
    calls = where((ops.kind == OpKind.RUNTIME) & ops.named(lambda name: "WaitEvent" in name or "waitOnEvent" in name))
    found: dict[tuple[int, int], bool] = {}
    unexplained = []
    for call in calls.tolist():
        record = records.get(call)
        if record is None or record.recorded_by not in call_of or record.wait_on_stream == NONE:
            unexplained.append(call)
            continue
        waiter = order.next_on((record.device, record.stream), int(track.time[track.open[call]]))
        recorded = int(track.time[track.open[call_of[record.recorded_by]]])
        for target in order.recorded(record.device, record.wait_on_stream, recorded):
            if waiter is not None and order.issued[target] < order.issued[waiter] and track.previous[waiter] != target:
                found[waiter, target] = False
    for pair in (*_by_delay(track, order, unexplained, listed=bool(len(calls))), *_by_call(track, order, unexplained)):
        found.setdefault(pair, True)
    for (waiter, target), inferred in found.items():
        if order.end[target] <= order.start[waiter] + _RELEASE_NS:
            yield Wait(len(ops) + waiter, False, len(ops) + target, True, WaitKind.EVENT, inferred)


def _neighbours(track: Track, order: IssueOrder, kernel: int, *, same_device: bool = True) -> list[Stream]:
    own = (int(track.kernels.device[kernel]), int(track.kernels.stream[kernel]))
    return [stream for stream in order.streams if (stream[0] == own[0]) == same_device and stream != own]


def _by_delay(track: Track, order: IssueOrder, calls: list[int], *, listed: bool) -> Iterator[tuple[int, int]]:
    """Kernels that begin late, just as a kernel on another stream ends. `listed`: the trace records wait calls."""
    kernels = track.kernels
    call_times = sorted(track.time[track.open[calls]].tolist())
    launched, free = track.launch_times(UNKNOWN), take(kernels.end, track.previous, UNKNOWN)
    late = (kernels.start > launched + _LAUNCH_LATENCY_NS) & (kernels.start > free + _QUEUED_LATENCY_NS)
    graphed = np.bincount(kernels.launch + 1, minlength=1)[kernels.launch + 1] > 1
    for kernel in where(late).tolist():
        start, issued, previous = order.start[kernel], order.issued[kernel], int(track.previous[kernel])
        # Neither a graph's own dependencies nor those from before the recording appear as calls.
        before = issued + 1
        if listed and not graphed[kernel] and issued != UNKNOWN:
            index = bisect_right(call_times, issued) - 1
            if index < 0 or (previous != NONE and call_times[index] < order.issued[previous]):
                continue
            before = call_times[index]
        ready = max(int(launched[kernel]), int(free[kernel]))
        soon = max(_RELEASE_NS, (start - ready) // 10 if ready != UNKNOWN else 0)
        # Another device's kernel may end at the right moment by chance, so it is believed only given a wait call.
        for same_device in (True, False) if before <= issued else (True,):
            ended = order.tails(
                before, start + _ROUNDING_NS, _neighbours(track, order, kernel, same_device=same_device)
            )
            target = max((k for k in ended if order.start[k] < start), key=order.end.__getitem__, default=None)
            if target is not None and order.end[target] > ready and start - order.end[target] <= soon:
                yield kernel, target
                break


def _by_call(track: Track, order: IssueOrder, calls: list[int]) -> Iterator[tuple[int, int]]:
    """Waits that held nothing back leave no mark in time, yet a what-if needs them.

    The usual pattern is assumed: the thread's next launch waits for the latest kernel of another stream.
    """
    launch = track.kernels.launch
    by_launch = np.argsort(launch, kind="stable")
    records = sorted(track.time[track.open[track.ops.named(lambda name: "EventRecord" in name)]].tolist())
    launches, thread = launch[by_launch].tolist(), track.ops.thread
    for call in calls:
        index = bisect_left(launches, call)
        if index == len(launches) or thread[launches[index]] != thread[call]:
            continue
        kernel = int(by_launch[index])
        # The event was recorded no later than the last such call.
        called = int(track.time[track.open[call]])
        recorded = records[place - 1] if (place := bisect_right(records, called)) else called
        tails = order.tails(recorded, streams=_neighbours(track, order, kernel))
        target = max(tails, key=order.issued.__getitem__, default=None)
        if target is not None and order.end[target] <= order.start[kernel]:
            yield kernel, target
