"""Writes a batch with plain Cypher, which any server accepts. Relationships find their ends by node id."""

from __future__ import annotations

from itertools import repeat
from typing import Any

import numpy as np

from etgraph.graph.schema import NodeType, RelType
from etgraph.graph.tables import Column
from etgraph.model.columns import Ints, ints
from etgraph.store.batches import NodeBlock, RelBlock, as_objects
from etgraph.store.connection import Transaction


def load(tx: Transaction, run_id: int, nodes: list[NodeBlock], links: list[RelBlock], node_ids: Ints) -> Ints:
    """Returns the new nodes' ids, block after block, and enters them in `node_ids`."""
    created = [ints()]
    for block in nodes:
        statement = (
            f"CYPHER 5 UNWIND $rows AS r CREATE (n:{':'.join(block.labels)} "
            f"{{run_id: $run, {_assignments(block.type, 0)}}}) RETURN collect(id(n))"
        )
        record = tx.run(statement, run=run_id, rows=_rows(block.type, block.columns, len(block.numbers))).single(
            strict=True
        )
        created.append(ints(record[0]))
        node_ids[block.numbers] = created[-1]
    for link in links:
        statement = (
            "CYPHER 5 UNWIND $rows AS r MATCH (a) WHERE id(a) = r[0] MATCH (b) WHERE id(b) = r[1] "
            f"CREATE (a)-[:{link.type.name} {{{_assignments(link.type, 2)}}}]->(b)"
        )
        ends = (node_ids[link.source].tolist(), node_ids[link.target].tolist())
        tx.run(statement, rows=_rows(link.type, link.columns, len(link.source), ends)).consume()
    return np.concatenate(created)


def _assignments(kind: NodeType | RelType, first: int) -> str:
    # Every declared property is listed whatever the batch holds, so that the server plans each statement once.
    return ", ".join(f"`{name}`: r[{position}]" for position, name in enumerate(kind.properties, first))


def _rows(
    kind: NodeType | RelType, columns: dict[str, Column], count: int, ends: tuple[list[int], ...] = ()
) -> list[tuple[Any, ...]]:
    values = [
        as_objects(columns[name]).tolist() if name in columns else repeat(None, count) for name in kind.properties
    ]
    return list(zip(*ends, *values, strict=True))
