"""Every wait of a rank that is not implied by thread order, stream order or a launch."""

from __future__ import annotations

from etgraph.analysis import host_waits, thread_waits
from etgraph.analysis.issue_order import IssueOrder
from etgraph.analysis.queues import Queues
from etgraph.analysis.steps import Marking
from etgraph.analysis.stream_waits import event_waits
from etgraph.analysis.track import Track
from etgraph.model.columns import NONE, where
from etgraph.model.rank import Rank, Wait


def find_waits(rank: Rank, track: Track, marking: Marking, queues: Queues) -> list[Wait]:
    waits: list[Wait] = []
    if not len(track.ops):
        return waits
    if len(track.kernels):
        correlation = rank.op_details.correlation[: len(track.ops)]
        calls = where(correlation != NONE)
        call_of = dict(zip(correlation[calls].tolist(), calls.tolist(), strict=True))
        records = {call_of[record.correlation]: record for record in rank.syncs if record.correlation in call_of}
        order = IssueOrder(track)
        waits += host_waits.sync_waits(track, order, records, call_of)
        waits += host_waits.copy_waits(track, rank.kernel_details.properties)
        blocking = {wait.waiter for wait in waits}
        waits += host_waits.full_queue_waits(track, queues, blocking)
        waits += event_waits(track, order, records, call_of)
    caller = thread_waits.caller_thread(track, marking)
    waits += thread_waits.handover_waits(track, caller)
    waits += thread_waits.worker_waits(track, caller, marking)
    return list(dict.fromkeys(waits))
