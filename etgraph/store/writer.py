"""Writes a graph as one run: in parallel batches, each exactly once, and visible only when all have arrived."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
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
        with reporter.task("Writing", sum(map(len, with_nodes + links_only))) as advance:
            _write(loader, with_nodes, links_only, node_ids, advance)
        lifecycle.publish(connection, pending, {**graph.run, **properties}, replace=replace)
    except BaseException:
        # If the server is gone too, a later command finds that this process died.
        with suppress(EtgraphError):
            lifecycle.retire(connection, [pending.id], only_pending=True)
        raise


def _write(
    loader: Loader, with_nodes: list[Batch], links_only: list[Batch], node_ids: Ints, advance: Callable[[int], None]
) -> None:
    """A batch of relationships is taken up as soon as its nodes are there. The first failure stops the handing out."""
    nodes, links = deque(enumerate(with_nodes)), deque(enumerate(links_only, len(with_nodes)))
    free = list(range(min(lifecycle.LANES, (os.cpu_count() or 1) + 1)))
    running: dict[Future[None], tuple[int, int, Batch]] = {}

    def load(lane: int, number: int, batch: Batch) -> None:
        loader.load(lane, number, list(batch.nodes()), list(batch.relationships()), node_ids)

    def next_queue() -> deque[tuple[int, Batch]]:
        numbers = [number for _, number, _ in running.values()]
        written = min([*numbers, nodes[0][0] if nodes else len(with_nodes)])
        allowed = loader.parallel_links or all(number < len(with_nodes) for number in numbers)
        return links if links and links[0][1].after <= written and allowed else nodes

    with ThreadPoolExecutor(len(free)) as pool:
        while nodes or links or running:
            while free and (queue := next_queue()):
                task = (free.pop(), *queue.popleft())
                running[pool.submit(load, *task)] = task
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                lane, _, batch = running.pop(future)
                future.result()
                free.append(lane)
                advance(len(batch))
