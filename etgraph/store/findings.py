"""Runs the rules on the runs that have not had them yet, and keeps what they find in the graph."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from etgraph.errors import UsageError
from etgraph.graph import schema
from etgraph.progress import Reporter
from etgraph.store.catalogue import Query
from etgraph.store.connection import Connection, Row, Transaction
from etgraph.store.runs import Run

_MOST_IDS = 50
_PARALLEL_RULES = 4
_KINDS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("rank", "count", "cost_ns", "critical_ns", "whole_ns"), (int, float)),
    **dict.fromkeys(("name", "scope", "source", "detail", "advice"), str),
    "ids": list,
}


@dataclass(frozen=True)
class Check:
    """A rule with its parameters set."""

    rule: Query
    parameters: Mapping[str, Any]

    @property
    def key(self) -> str:
        text = json.dumps([self.rule.name, self.rule.text, self.parameters], sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def applies_to(self, run: Run) -> bool:
        return set(self.rule.needs) <= set(run.has)


def plan_checks(rules: Sequence[Query], given: Mapping[str, Any], step: int | None) -> list[Check]:
    """`given` parameters are named `rule.parameter`, or just `parameter` for every rule that has it."""
    own: dict[str, dict[str, Any]] = {rule.name: {} for rule in rules}
    for name, value in sorted(given.items(), key=lambda entry: "." in entry[0]):
        rule_name, _, parameter = name.rpartition(".")
        takers = [rule for rule in rules if rule.name == rule_name or (not rule_name and parameter in rule.params)]
        if not takers and len(rules) > 1:
            raise UsageError(f"No rule has the parameter {name!r}. `etgraph query RULE --show` lists a rule's.")
        for rule in takers or rules:
            own[rule.name][parameter if takers else name] = value
    return [Check(rule, {**rule.bind(own[rule.name]), "step": step, "rank": None}) for rule in rules]


def ensure_findings(connection: Connection, runs: Sequence[Run], checks: Sequence[Check], reporter: Reporter) -> None:
    keys = [check.key for check in checks]
    rows = connection.read(
        "UNWIND $ids AS id MATCH (c:Check {run_id: id}) WHERE c.key IN $keys RETURN id, collect(c.key) AS keys",
        {"ids": [run.id for run in runs], "keys": keys},
    )
    done = {row["id"]: set(row["keys"]) for row in rows}
    missing = {
        run.name: [
            c for c, key in zip(checks, keys, strict=True) if c.applies_to(run) and key not in done.get(run.id, ())
        ]
        for run in runs
    }
    if not any(missing.values()):
        return
    pool = ThreadPoolExecutor(min(_PARALLEL_RULES, os.cpu_count() or 1))
    try:
        with reporter.task("Applying rules", sum(map(len, missing.values()))) as advance:
            for run in runs:
                results = []
                for result in pool.map(partial(_apply, connection, run), missing[run.name]):
                    results.append(result)
                    advance(1)
                if results:
                    _save(connection, run, results)
    finally:
        pool.shutdown(cancel_futures=True)


def _apply(connection: Connection, run: Run, check: Check) -> Row:
    rule = check.rule
    try:
        columns, rows = connection.table(rule.text, {**check.parameters, "runs": [run.name]})
    except UsageError as error:
        raise UsageError(f"{rule.path}: {error}") from error
    if not _KINDS.keys() & columns:
        raise UsageError(f"{rule.path}: a rule must return some of the columns {', '.join(_KINDS)}.")
    findings = [{name: _checked(rule, name, row.get(name)) for name in schema.FINDING.properties} for row in rows]
    return {"rule": rule.name, "key": check.key, "advice": rule.advice, "findings": findings}


def _checked(rule: Query, column: str, value: Any) -> Any:
    if value is None:
        return None
    mixed = isinstance(value, list) and not all(type(item) is int for item in value)
    if mixed or not isinstance(value, _KINDS[column]):
        raise UsageError(f"{rule.path}: the column {column} cannot be {value!r}. {schema.FINDING.properties[column]}.")
    if isinstance(value, float):
        return round(value) if abs(value) < 2**63 else None
    return value[:_MOST_IDS] if isinstance(value, list) else value


def _save(connection: Connection, run: Run, results: list[Row]) -> None:
    def work(tx: Transaction) -> None:
        # The run's lock keeps out both a removal and another client with the same findings.
        tx.run(
            "MATCH (e:EtgraphEntry {id: $id}) SET e._lock = true REMOVE e._lock WITH e WHERE e:EtgraphRun "
            "UNWIND $results AS result "
            "WITH result WHERE NOT EXISTS { MATCH (c:Check {run_id: $id}) WHERE c.key = result.key } "
            "CREATE (c:Check {run_id: $id, rule: result.rule, key: result.key, advice: result.advice, "
            "checked_at: datetime()}) "
            "FOREACH (finding IN result.findings | CREATE (c)-[:FOUND]->(f:Finding) SET f = finding, f.run_id = $id)",
            id=run.id,
            results=results,
        ).consume()

    connection.transact(work)
