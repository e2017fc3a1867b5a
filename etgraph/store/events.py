"""Reads what a picture of a run over time needs: its tracks, events, paths and queues."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from etgraph.store.connection import Connection, Row
from etgraph.store.failures import Vanished
from etgraph.store.runs import Run

_PAGE = 20_000
_TIMED = "n.rank IN $ranks AND n.start_ns IS NOT NULL"
_OP_KIND = (
    "CASE WHEN n:Annotation THEN 'annotation' WHEN n:Runtime THEN 'runtime' WHEN n:Frame THEN 'frame' ELSE 'op' END"
)


def _own(*properties: str) -> dict[str, str]:
    return {name: f"n.{name}" for name in properties}


_EVENT = _own("id", "rank", "name", "scope", "start_ns", "dur_ns", "critical_ns")
_COMM = _own("collective", "group", "group_size", "seq", "bytes")
_OP = {
    **_EVENT,
    **_COMM,
    **_own("shapes", "dtypes", "source", "slack_ns", "unfinished"),
    "kind": _OP_KIND,
    "forward": "head([(n)-[:BACKWARD_OF]->(f) | f.id])",
    "differentiated": "EXISTS { (n)<-[:BACKWARD_OF]-() }",
}
_KERNEL = {
    **_EVENT,
    **_COMM,
    **_own("kind", "device", "stream", "correlation", "queue_depth", "slack_ns", "unfinished", "direction"),
    **_own("grid", "block", "registers", "shared_bytes", "blocks_per_sm"),
    "launch": "head([(o)-[:LAUNCHES]->(n) WHERE o.start_ns IS NOT NULL | [o.id, o.start_ns]])",
}
_SEGMENT = {
    "start_ns": "c.start_ns",
    "dur_ns": "c.dur_ns",
    "cause": "c.cause",
    **_own("id", "rank", "device", "stream"),
    "between": "n:Thread",
    "name": "CASE WHEN NOT n:Thread THEN n.name WHEN c.cause = 'unrecorded' THEN '[not recorded]' "
    "ELSE '[between ops]' END",
    "scope": "coalesce(CASE WHEN c.cause = 'untraced' THEN n.inner_scope END, n.scope)",
}


class EventReader:
    """Some ranks of one run. Times count from the run's origin."""

    def __init__(self, connection: Connection, run: Run, ranks: Sequence[int]) -> None:
        self._connection = connection
        self._parameters = {"run": run.id, "ranks": list(ranks)}

    @cached_property
    def threads(self) -> list[Row]:
        return self._read(
            f"MATCH (t:Thread {{run_id: $run}})-[:CALLS]->(n) WHERE {_TIMED} RETURN t.id AS id, t.rank AS rank, "
            "t.pid AS pid, t.tid AS tid, t.name AS name, min(n.id) AS first ORDER BY first"
        )

    @cached_property
    def _firsts(self) -> list[int]:
        return [thread["first"] for thread in self.threads]

    def thread_of(self, op: int) -> int:
        """The id of a timed op's thread. Their ids rise thread by thread."""
        return int(self.threads[bisect_right(self._firsts, op) - 1]["id"])

    def streams(self) -> list[Row]:
        return self._read(
            "MATCH (n:Stream {run_id: $run}) WHERE n.rank IN $ranks AND n.span_ns IS NOT NULL "
            "RETURN DISTINCT n.rank AS rank, n.device AS device, n.stream AS stream ORDER BY rank, device, stream"
        )

    def steps(self) -> list[Row]:
        """Those of the job have no rank."""
        fields = "RETURN elementId(n) AS node, n.rank AS rank, n.step AS step, n.start_ns AS start_ns, "
        fields += "n.dur_ns AS dur_ns, n.partial AS partial ORDER BY rank, start_ns, step"
        job = self._read(f"MATCH (n:JobStep {{run_id: $run}}) {fields}")
        return job + self._read(f"MATCH (n:Step {{run_id: $run}}) WHERE {_TIMED} {fields}")

    def path(self, step: Row) -> list[Row]:
        match = "MATCH (s)-[c:CRITICAL]->(n) WHERE elementId(s) = $node WITH c, n ORDER BY c.seq"
        return self._packed(match, _SEGMENT, node=step["node"])

    def queues(self) -> list[Row]:
        return self._read(
            "MATCH (n:QueueStep {run_id: $run}) WHERE n.rank IN $ranks AND n.span_ns > 0 "
            "RETURN n.rank AS rank, n.device AS device, n.stream AS stream, n.times_ns AS times, n.depths AS depths, "
            "n.span_ns AS span_ns ORDER BY rank, device, stream, times[0]"
        )

    def launches(self) -> list[Row]:
        """Each launching op's id, with each correlation id among its kernels."""
        match = f"MATCH (k:Kernel {{run_id: $run}})<-[:LAUNCHES]-(n) WHERE {_TIMED} AND k.start_ns IS NOT NULL "
        return self._packed(match + "WITH DISTINCT n, k.correlation AS id", {"op": "n.id", "correlation": "id"})

    def waits(self) -> Iterator[Row]:
        end = "{0} {{.id, .rank, .device, .stream, .start_ns, .dur_ns}}"
        fields = {name: f"w.{name}" for name in ("kind", "inferred", "at", "until")}
        fields |= {"waiter": end.format("n"), "target": end.format("m")}
        for label in ("Op", "Kernel"):
            yield from self._packed(f"MATCH (n:{label} {{run_id: $run}})-[w:WAITS_FOR]->(m) WHERE {_TIMED}", fields)

    def ops(self) -> Iterator[Row]:
        return self._paged("Op", _OP)

    def kernels(self) -> Iterator[Row]:
        return self._paged("Kernel", _KERNEL)

    def longest(self, label: str, most: int) -> tuple[list[Row], int]:
        """The longest ops or kernels, longest first, and how many there are in all. Python frames do not count."""
        match = f"MATCH (n:{label} {{run_id: $run}}) WHERE {_TIMED} AND NOT n:Frame"
        own = {"kind": _OP_KIND} if label == "Op" else _own("kind", "device", "stream")
        fields = {**_EVENT, **own}
        rows = self._packed(f"{match} WITH n ORDER BY n.dur_ns DESC, n.id LIMIT $most", fields, most=most)
        return rows, len(rows) if len(rows) < most else self._read(f"{match} RETURN count(n) AS n")[0]["n"]

    def _paged(self, label: str, fields: Mapping[str, str]) -> Iterator[Row]:
        """In order of id. No index covers `id`, so one scan lists the nodes and each page then fetches its own."""
        match = f"MATCH (n:{label} {{run_id: $run}}) WHERE {_TIMED}"
        nodes = self._read(f"{match} WITH n ORDER BY n.id RETURN collect(elementId(n)) AS nodes")[0]["nodes"]
        for first in range(0, len(nodes), _PAGE):
            page = nodes[first : first + _PAGE]
            rows = self._packed(
                "UNWIND $page AS node MATCH (n) WHERE elementId(n) = node AND n.run_id = $run", fields, page=page
            )
            if len(rows) < len(page):
                raise Vanished("The run was removed while it was read.")
            yield from rows

    def _packed(self, match: str, fields: Mapping[str, str], **parameters: Any) -> list[Row]:
        """One list travels several times faster than as many records."""
        [row] = self._read(f"{match} RETURN collect([{', '.join(fields.values())}]) AS rows", **parameters)
        return [dict(zip(fields, values, strict=True)) for values in row["rows"]]

    def _read(self, statement: str, **parameters: Any) -> list[Row]:
        return self._connection.read(statement, self._parameters | parameters)


def describe_run(connection: Connection, run: Run) -> tuple[Row, list[Row]]:
    """The properties of the run and of each of its ranks."""
    rows = connection.read(
        "MATCH (r:EtgraphRun)-[:HAS_RANK]->(k) WHERE r.id = $run WITH r, k ORDER BY k.rank "
        "RETURN properties(r) AS run, collect(properties(k)) AS ranks",
        {"run": run.id},
    )
    if not rows:
        raise Vanished("The run was removed while it was read.")
    return rows[0]["run"], rows[0]["ranks"]
