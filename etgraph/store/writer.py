"""Writes a graph as one run: in parallel batches, each exactly once, and visible only when all have arrived."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from etgraph.errors import EtgraphError
from etgraph.graph.tables import RUN_NODE, Graph
from etgraph.model.columns import NONE, Ints, filled
from etgraph.progress import Reporter
from etgraph.store import lifecycle, record_loader
from etgraph.store.batches import Batch, cut
from etgraph.store.connection import Connection
from etgraph.store.cypher_loader import CypherLoader
from etgraph.store.record_loader import RecordLoader

Loader = CypherLoader | RecordLoader


def write_run(
    connection: Connection,
    graph: Graph,
    properties: dict[str, Any],
    reporter: Reporter,
    *,
    replace: bool = False,
    loader_type: type[Loader] | None = None,
) -> None:
    """Both loaders write the same graph. By default, the faster one is used where the server has it."""
    loader_type = loader_type or (RecordLoader if record_loader.available(connection) else CypherLoader)
    pending = lifecycle.begin(connection)
    try:
        loader = loader_type(connection, pending.id, graph)
        node_ids = filled(graph.size, NONE)
        node_ids[RUN_NODE] = pending.node
        with_nodes, links_only = cut(graph)
        lanes = min(lifecycle.LANES, (os.cpu_count() or 1) + 1)
        with reporter.task("Writing", sum(map(len, with_nodes + links_only))) as advance:
            _write(loader, deque(enumerate(with_nodes)), lanes, node_ids, advance)
            lanes = lanes if loader.parallel_links else 1
            _write(loader, deque(enumerate(links_only, len(with_nodes))), lanes, node_ids, advance)
        lifecycle.publish(connection, pending, {**graph.run, **properties}, replace=replace)
    except BaseException:
        # If the server is gone too, a later command finds that this process died.
        with suppress(EtgraphError):
            lifecycle.retire(connection, [pending.id], only_pending=True)
        raise


def _write(
    loader: Loader, queue: deque[tuple[int, Batch]], lanes: int, node_ids: Ints, advance: Callable[[int], None]
) -> None:
    """The first failure, or an interrupt, empties the queue, so that the other lanes stop after their batch."""

    def work(lane: int) -> None:
        try:
            while True:
                try:
                    number, batch = queue.popleft()
                except IndexError:
                    return
                loader.load(lane, number, list(batch.nodes()), list(batch.relationships()), node_ids)
                advance(len(batch))
        finally:
            queue.clear()

    with ThreadPoolExecutor(lanes) as pool:
        try:
            for future in [pool.submit(work, lane) for lane in range(min(lanes, len(queue)))]:
                future.result()
        finally:
            queue.clear()
