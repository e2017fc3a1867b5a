"""Writes a graph as one run: in parallel batches, each exactly once, and visible only when all have arrived."""

from __future__ import annotations

import os
import zlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from etgraph.errors import EtgraphError
from etgraph.graph.tables import RUN_NODE, Graph
from etgraph.model.columns import NONE, Ints, filled, ints
from etgraph.progress import Reporter
from etgraph.store import cypher_loader, lifecycle
from etgraph.store.batches import Batch, NodeBlock, RelBlock, cut
from etgraph.store.connection import Connection, Transaction, Vanished

Loader = Callable[[Transaction, int, list[NodeBlock], list[RelBlock], Ints], Ints]

_LANE = "MATCH (l:EtgraphLane {run_id: $run, lane: $lane})"


def write_run(
    connection: Connection,
    graph: Graph,
    properties: dict[str, Any],
    reporter: Reporter,
    *,
    replace: bool = False,
    loader: Loader | None = None,
) -> None:
    pending = lifecycle.begin(connection)
    try:
        writer = _Writer(connection, pending, graph.size, loader or cypher_loader.load)
        phases = cut(graph)
        with reporter.task("Writing", sum(len(batch) for phase in phases for batch in phase)) as advance:
            for phase in phases:
                writer.write(phase, advance)
        lifecycle.publish(connection, pending, {**graph.run, **properties}, replace=replace)
    except BaseException:
        # If the server is gone too, a later command finds that this process died.
        with suppress(EtgraphError):
            lifecycle.retire(connection, [pending.id], only_pending=True)
        raise


class _Writer:
    def __init__(self, connection: Connection, pending: lifecycle.Pending, size: int, loader: Loader) -> None:
        self._connection, self._run_id, self._loader = connection, pending.id, loader
        self._node_ids = filled(size, NONE)
        self._node_ids[RUN_NODE] = pending.node
        self._numbered = 0

    def write(self, batches: list[Batch], advance: Callable[[int], None]) -> None:
        queue = deque(enumerate(batches, self._numbered))
        self._numbered += len(batches)

        def work(lane: int) -> None:
            try:
                while True:
                    try:
                        number, batch = queue.popleft()
                    except IndexError:
                        return
                    self._write_batch(lane, number, batch)
                    advance(len(batch))
            finally:
                queue.clear()

        lanes = max(1, min(lifecycle.LANES, len(batches), (os.cpu_count() or 1) + 1))
        with ThreadPoolExecutor(lanes) as pool:
            try:
                for future in [pool.submit(work, lane) for lane in range(lanes)]:
                    future.result()
            finally:
                queue.clear()

    def _write_batch(self, lane: int, number: int, batch: Batch) -> None:
        nodes, links = list(batch.nodes()), list(batch.relationships())
        key = {"run": self._run_id, "lane": lane}

        def work(tx: Transaction) -> None:
            state = tx.run(f"{_LANE} SET l.touched = timestamp() RETURN l.batch AS batch", key).single()
            if state is None:
                raise lifecycle.abandoned()
            if state["batch"] == number:
                # The commit went through, and only its answer was lost.
                saved = tx.run(f"{_LANE} RETURN l.nodes", key).single(strict=True)[0]
                self._node_ids[np.concatenate([ints(), *(block.numbers for block in nodes)])] = _unpack(saved)
                return
            created = self._loader(tx, self._run_id, nodes, links, self._node_ids)
            tx.run(f"{_LANE} SET l.batch = $batch, l.nodes = $nodes", key, batch=number, nodes=_pack(created)).consume()

        try:
            self._connection.transact(work)
        except Vanished as error:
            raise lifecycle.abandoned() from error


def _pack(ids: Ints) -> bytes:
    return zlib.compress(np.diff(ids, prepend=0).astype("<i8").tobytes(), 1)


def _unpack(packed: bytes) -> Ints:
    return np.cumsum(np.frombuffer(zlib.decompress(packed), dtype="<i8"), dtype=np.int64)
