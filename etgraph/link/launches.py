"""Joins device work to the call that launched it, by correlation id."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from etgraph.model import names
from etgraph.model.columns import NONE, UNKNOWN, Ints, groups, ints, take, where
from etgraph.model.kinds import KernelKind
from etgraph.model.rank import Kernels, Ops
from etgraph.model.traces import Comm, DeviceEvents, HostEvents


def find_launches(host: HostEvents, device: DeviceEvents) -> tuple[Ints, int]:
    """Each device event's launching host event or NONE, and how many were left unlinked as ambiguous."""
    calls = where(host.correlation > 0) if np.all(device.correlation != 0) else where(host.correlation >= 0)
    ids, first, counts = np.unique(host.correlation[calls], return_index=True, return_counts=True)
    place = np.minimum(np.searchsorted(ids, device.correlation), len(ids) - 1)
    place = np.where(take(ids, place, UNKNOWN) == device.correlation, place, NONE)
    launch = take(calls[first], place)
    contested = where(take(counts, place, 0) > 1)
    if len(contested):
        rivals = groups(host.correlation[calls])
        for correlation, places in groups(device.correlation[contested]).items():
            sharing, rows = calls[rivals[correlation]], contested[places]
            # A call with the kernel's external id goes before the others that share its correlation id.
            chosen = {
                external_id: _enclosing(host, sharing[same])
                for external_id, same in groups(host.external_id[sharing]).items()
                if external_id > 0
            }
            otherwise = _enclosing(host, sharing)
            launch[rows] = [chosen.get(external_id, otherwise) for external_id in device.external_id[rows].tolist()]
    return launch, int(np.count_nonzero(launch[contested] == NONE))


def _enclosing(host: HostEvents, calls: Ints) -> int:
    """The call that encloses the others, as a runtime call does the driver call it makes, or NONE."""
    outer = calls[np.argmax(host.end[calls] - host.start[calls])]
    inside = (host.start[calls] >= host.start[outer]) & (host.end[calls] <= host.end[outer])
    return int(outer) if np.all(inside & (host.thread[calls] == host.thread[outer])) else NONE


def adopt_runtime_threads(host: HostEvents) -> Ints:
    """Each event's thread. Some recorders give a thread's runtime calls another thread id than its ops.

    Such a thread of calls is folded into the one whose ops enclose those calls and share their external ids.
    """
    thread = host.thread.copy()
    is_call = host.correlation != NONE
    bare = np.setdiff1d(thread[is_call], thread[~is_call])
    if not len(bare):
        return thread
    op_of = dict(zip(host.external_id[~is_call].tolist(), where(~is_call).tolist(), strict=True))
    events_of = groups(host.thread)
    for number in bare.tolist():
        calls = events_of[number]
        ops = ints(
            [op_of.get(external, NONE) if external > 0 else NONE for external in host.external_id[calls].tolist()]
        )
        inside = (ops != NONE) & (host.start[ops] <= host.start[calls]) & (host.end[calls] <= host.end[ops])
        owners = np.unique(host.thread[ops[inside]])
        if len(owners) == 1 and 2 * np.count_nonzero(inside) > len(calls):
            thread[calls] = owners[0]
    return thread


def describe_collectives(
    ops: Ops, op_comms: dict[int, Comm], kernels: Kernels, own: dict[int, Comm]
) -> dict[int, Comm]:
    """Each collective kernel's description, completed from the ops around its launch and from its name."""
    described = np.zeros(len(ops), dtype=bool)
    described[list(op_comms)] = True
    around = ops.nearest(described)
    comms = {}
    rows = where(kernels.kind == KernelKind.COMM)
    for row, op in zip(rows.tolist(), take(around, kernels.launch[rows]).tolist(), strict=True):
        comm = own.get(row, Comm())
        while op != NONE:
            comm = merged(comm, op_comms[op])
            op = NONE if ops.parent[op] == NONE else int(around[ops.parent[op]])
        comms[row] = replace(comm, name=comm.name or names.collective_name(kernels.name[row]))
    return comms


def merged(first: Comm, second: Comm) -> Comm:
    """`first`, with what it lacks taken from `second`."""
    return replace(second, **{field: value for field, value in vars(first).items() if value is not None})
