"""Changes to a recording's graph as a whole: the run's clock and step numbers, and less detail."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from etgraph.graph.schema import RelType
from etgraph.graph.tables import Column, Graph, NodeTable, RelTable, objects
from etgraph.model.columns import NONE, UNKNOWN, Bools, Ints


def in_setting(graph: Graph, shift: int, steps: Mapping[int, int]) -> Graph:
    """Every moment is in a column `start_ns` or `times_ns`, and every step's number in one named `step`."""

    def moved(name: str, column: Column) -> Column:
        if name == "times_ns":
            return objects([[time + shift for time in times] for times in column.tolist()])
        if name == "start_ns" and column.dtype != object:
            return np.where(column == UNKNOWN, UNKNOWN, column + shift)
        if name == "start_ns":
            return objects([None if time is None else time + shift for time in column.tolist()])
        if name == "step" and steps:
            return np.array([steps.get(step, step) for step in column.tolist()], dtype=column.dtype)
        return column

    def columns(table: NodeTable | RelTable) -> dict[str, Column]:
        return {name: moved(name, column) for name, column in table.columns.items()}

    return Graph(
        graph.stored,
        [replace(table, columns=columns(table)) for table in graph.nodes],
        [replace(table, columns=columns(table)) for table in graph.relationships],
    )


def reduced(graph: Graph, keep: Bools, without: Collection[RelType]) -> tuple[Graph, Ints]:
    """Only the marked nodes, and the relationships among them but for some types. Also returns their new numbers."""
    number = np.where(keep, np.cumsum(keep) - 1, NONE)
    result = Graph()
    for table in graph.nodes:
        if (rows := keep[table.first : table.first + len(table.place)]).any():
            columns = {name: column[rows] for name, column in table.columns.items()}
            result.nodes.append(NodeTable(table.type, result.size, columns, table.labels[rows], table.place[rows]))
    for links in graph.relationships:
        if links.type not in without:
            result.link(links.type, number[links.source], number[links.target], **links.columns)
    return result, number
