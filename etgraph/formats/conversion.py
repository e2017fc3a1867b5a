"""Recognises what older Chakra converters did to a trace: they split ops and renumbered the ET nodes."""

from __future__ import annotations

import re

import numpy as np

from etgraph.model.columns import NONE, Bools, Ints, filled, ints
from etgraph.model.traces import ExecutionTrace

_PIECE = re.compile(r"(.*)\(\d+\)", re.DOTALL)
# Asynchronous Gloo ops give under 1% of a sound trace's ET nodes an impossible parent; renumbering gives over 25%.
_IMPOSSIBLE_SHARE = 0.05


def continuations(trace: ExecutionTrace) -> Bools:
    """Later pieces of an op that was cut at each launch into `name(0)`, `name(1)` and so on."""
    base = {signature: match[1] for signature in set(trace.signature) if (match := _PIECE.fullmatch(signature.name))}
    first: dict[tuple[str, int], int] = {}
    continues = np.zeros(len(trace.id), dtype=bool)
    for row, (signature, rf_id) in enumerate(zip(trace.signature, trace.rf_id.tolist(), strict=True)):
        if rf_id > 0 and signature in base:
            continues[row] = first.setdefault((base[signature], rf_id), row) != row
    return continues


def drop_stale_parents(trace: ExecutionTrace, device_ids: Ints) -> None:
    """Forget every parent if too many are impossible: device work, or an op that was entered after its child.

    Those that look possible then point at the wrong node just the same.
    """
    launches = ints([et_node.parent_id for et_node in trace.device_et_nodes])
    parent = np.minimum(np.searchsorted(trace.id, trace.parent_id), len(trace.id) - 1)
    # Record function ids keep the order of entry, however the ET nodes were numbered.
    later = (trace.id[parent] == trace.parent_id) & (trace.rf_id > 0) & (trace.rf_id[parent] >= trace.rf_id)
    impossible = int(
        np.count_nonzero(later | np.isin(trace.parent_id, device_ids)) + np.count_nonzero(np.isin(launches, device_ids))
    )
    total = len(trace.id) + len(device_ids)
    # A single bad parent is a fault of that ET node, however small the file.
    if impossible <= max(1, _IMPOSSIBLE_SHARE * total):
        return
    trace.stale_parents = True
    trace.parent_id = filled(len(trace.id), NONE)
    trace.device_et_nodes = [et_node._replace(parent_id=NONE) for et_node in trace.device_et_nodes]
    trace.warnings.append(
        f"{trace.file}: {impossible:,} of {total:,} nodes name an impossible parent, so the converter renumbered the "
        "nodes but not their ctrl_deps. Every node is kept, but without a call tree or launches."
    )
