"""Runs a catalogue entry on chosen runs, and says what the answer leaves out."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from etgraph.errors import EtgraphError, ServerError, UsageError
from etgraph.graph.schema import NEEDS
from etgraph.result import Result
from etgraph.store.connection import SETTLED, Connection, Row
from etgraph.store.findings import ensure_findings, plan_checks, unfinished_notes
from etgraph.store.query import Query
from etgraph.store.runs import Run
from etgraph.store.session import Session
from etgraph.version import ANALYSIS

FINDINGS_QUERY = "anti-patterns"
_ABOUT_TIME = (FINDINGS_QUERY, "critical-path", "step-breakdown", "stragglers", "collectives")
_COMPARING = ("diff", "check", "trend")
# These rest on the paths too, but have no column for their doubts.
_WITHOUT_DOUBTS = (FINDINGS_QUERY, "stragglers", "diff", "trend")
# These only follow relationships from the run, so that no size of the store changes their best plan.
_FROM_THE_RUN = ("summary", "critical-path")
_NAMED = 4


@dataclass(frozen=True)
class Selection:
    runs: list[Run]
    rank: int | None = None
    step: int | None = None

    def parameters(self, runs: Sequence[Run] | None = None) -> dict[str, Any]:
        return {
            "runs": [run.name for run in (self.runs if runs is None else runs)],
            "rank": self.rank,
            "step": self.step,
        }


def ask(
    session: Session,
    catalogue: Mapping[str, Query],
    query: Query,
    selection: Selection,
    params: Mapping[str, Any],
    limit: int | None = None,
    time_limit: float | None = None,
) -> Result:
    connection, reporter = session.connection, session.reporter
    finds = bool(query.advice) or query.name == FINDINGS_QUERY
    if time_limit is not None and not finds:
        raise UsageError(f"The query {query.name} applies no rules, so it does not take --time-limit.")
    check_exists(connection, selection)
    notes = [f"{run.name} is partial: records of its files were lost." for run in selection.runs if run.partial]
    if query.advice or query.name in _ABOUT_TIME:
        notes += caveats(selection.runs)
    if query.name in _COMPARING:
        notes += _unlike(selection.runs)
    if query.advice or query.name in _WITHOUT_DOUBTS:
        notes += _in_doubt(connection, selection)
    if query.name == "queue-depth":
        lacking = filter(None, (lacks_detail(run, selection.rank) for run in selection.runs))
        notes += [f"Launch delays need every op. {note}" for note in lacking][:_NAMED]
    if finds:
        rules = [query] if query.advice else [entry for entry in catalogue.values() if entry.advice]
        checks = plan_checks(rules, params, selection.step)
        unfinished = ensure_findings(connection, selection.runs, checks, reporter, time_limit)
        notes += unfinished_notes(unfinished)
        if unfinished and len(unfinished) == sum(check.applies_to(run) for check in checks for run in selection.runs):
            raise ServerError(notes[-1].removeprefix("warning: "))
        parameters = {**selection.parameters(), "checks": [check.key for check in checks]}
        columns, rows = connection.table(catalogue[FINDINGS_QUERY].text, parameters, limit=limit)
        rows, left_out = _in_detail(rules, selection, rows)
        return Result(columns, rows, notes + left_out + _not_applicable(rules, selection.runs))
    for option in ("rank", "step"):
        if getattr(selection, option) is not None and option not in query.uses:
            raise UsageError(f"The query {query.name} does not take --{option}.")
    if query.kind == "drawing" and ":Check" in query.text:
        rules = [entry for entry in catalogue.values() if entry.advice]
        notes += unfinished_notes(ensure_findings(connection, selection.runs, plan_checks(rules, {}, None), reporter))
    text = SETTLED + query.text if query.name in _FROM_THE_RUN else query.text
    fitting = [run for run in selection.runs if set(query.needs) <= set(run.has)]
    try:
        columns, rows = connection.table(text, {**query.bind(params), **selection.parameters(fitting)}, limit=limit)
    except UsageError as error:
        raise UsageError(f"{query.path}: {error}") if str(error).startswith("Neo4j") else error from error
    rows, left_out = _in_detail([query], selection, rows)
    return Result(columns, rows, notes + left_out + _not_applicable([query], selection.runs))


def plan_first_questions(connection: Connection, catalogue: Mapping[str, Query]) -> None:
    """A fresh server takes a second to plan these. It has a core to spare for that while an ingest gets ready."""
    with suppress(EtgraphError):
        for name in _FROM_THE_RUN:
            connection.read(SETTLED + catalogue[name].text, {"runs": [""], "rank": None, "step": None})


def lacks_detail(run: Run, rank: int | None) -> str | None:
    """What to say if something needs the ops of that rank, or of all, and the run lacks them."""
    if run.detailed_ranks is None or rank in run.detailed_ranks:
        return None
    flags = " ".join(f"--detail {own}" for own in (["all"] if rank is None else sorted([*run.detailed_ranks, rank])))
    remedy = f"`etgraph rebuild {shlex.quote(run.name)} {flags}` stores the rest"
    remedy = remedy if run.source_bytes else "Ingest it again with another --detail"
    return f"{run.name} has every op only for rank {_ranges(run.detailed_ranks)}. {remedy}."


def _in_detail(queries: Sequence[Query], selection: Selection, rows: list[Row]) -> tuple[list[Row], list[str]]:
    """The few ops that other ranks keep would give wrong answers, so those ranks' rows go."""
    own_path = selection.rank is not None
    needing = {query.name for query in queries if query.reads_events or (query.reads_paths and own_path)}
    lacking = {run.name: run for run in selection.runs if lacks_detail(run, selection.rank)}
    if not needing or not lacking:
        return rows, []
    notes = [lacks_detail(run, selection.rank) or "" for run in lacking.values()]
    if own_path and len(queries) == 1 and (len(lacking) == len(selection.runs) or queries[0].name == "diff"):
        raise UsageError(f"{queries[0].name} needs the ops of rank {selection.rank}. {notes[0]}")

    def known(row: Row) -> bool:
        run = lacking.get(row.get("run", ""))
        affected = run is not None and (len(queries) == 1 or row.get("rule") in needing)
        return not (
            affected and run and run.detailed_ranks is not None and row.get("rank") not in (None, *run.detailed_ranks)
        )

    what = "This covers" if len(queries) == 1 else "Most rules cover"
    return list(filter(known, rows)), [f"{what} only the ranks stored in detail. {note}" for note in notes[:_NAMED]]


def caveats(runs: Sequence[Run]) -> list[str]:
    """What colours every answer about where these runs' time goes."""
    found = {
        "The times of {} were taken with an execution trace on, which can make host work many times slower. "
        "For true times, capture with --no-execution-trace too.": [run.name for run in runs if run.same_recording],
        "{} came from an older analysis, which misjudged more. See `etgraph rebuild`.": [
            run.name for run in runs if run.analysis < ANALYSIS and "timeline" in run.has
        ],
        "{} has no timed events and no data dependencies.": [
            run.name for run in runs if not {"timeline", "execution trace"} & set(run.has)
        ],
    }
    return missing_ranks(runs) + [text.format(_listed(names)) for text, names in found.items() if names]


def missing_ranks(runs: Sequence[Run]) -> list[str]:
    incomplete = [
        f"{run.name} ({(run.world_size or 0) - run.ranks} missing, {run.ranks} recorded)"
        for run in runs
        if "collectives" in run.has and run.ranks < (run.world_size or 0)
    ]
    return [f"Ranks are missing from {_listed(incomplete)}, so waiting for those counts as comm."] * bool(incomplete)


def _unlike(runs: Sequence[Run]) -> list[str]:
    by_analysis: dict[int, list[Run]] = defaultdict(list)
    for run in runs:
        by_analysis[run.analysis].append(run)
    if len(by_analysis) < 2:
        return []
    parts = [f"{_listed([run.name for run in own])} by {own[0].version}" for _, own in sorted(by_analysis.items())]
    return [
        f"warning: these runs differ in analysis ({'; '.join(parts)}), so a change may be etgraph's and not the job's. "
        "Rebuild the older ones, or ingest them again."
    ]


def _in_doubt(connection: Connection, selection: Selection) -> list[str]:
    rows = connection.read(
        "UNWIND $ids AS id MATCH (r:EtgraphRun {id: id})-[:HAS_RANK]->()-[:HAS_STEP]->(s:Step) "
        "WHERE size(s.doubts) > 0 AND coalesce(s.rank = $rank, true) AND coalesce(s.step = $step, NOT s.partial) "
        "RETURN DISTINCT r.name AS name ORDER BY name",
        {"ids": [run.id for run in selection.runs], "rank": selection.rank, "step": selection.step},
    )
    names = _listed([row["name"] for row in rows])
    return [f"Steps of {names} are in doubt. `etgraph query step-breakdown` says why."] if rows else []


def check_exists(connection: Connection, selection: Selection) -> None:
    """A rank or step that no chosen run has is a mistake, not an empty answer."""
    for label, option, wanted in (("Rank", "rank", selection.rank), ("Step", "step", selection.step)):
        if wanted is None:
            continue
        rows = connection.read(
            f"UNWIND $ids AS id MATCH (n:{label} {{run_id: id}}) RETURN DISTINCT n.{option} AS n ORDER BY n",
            {"ids": [run.id for run in selection.runs]},
        )
        if wanted not in (numbers := [row["n"] for row in rows]):
            runs = _listed([run.name for run in selection.runs]) or "the store"
            raise UsageError(f"There is no {option} {wanted} in {runs}. The {option}s there are: {_ranges(numbers)}.")


def _not_applicable(queries: Sequence[Query], runs: Sequence[Run]) -> list[str]:
    lacking: dict[str, tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    for run in runs:
        for query in queries:
            if missing := next((need for need in NEEDS if need in query.needs and need not in run.has), None):
                lacking[missing][0][query.name] = lacking[missing][1][run.name] = None
    return [
        f"Not applicable to {_listed(list(names))}, for lack of {NEEDS[need]}: {', '.join(skipped)}."
        for need, (skipped, names) in lacking.items()
    ]


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(names) if more <= 1 else f"{', '.join(names[:_NAMED])} and {more} more"


def _ranges(numbers: list[int]) -> str:
    spans: list[list[int]] = []
    for number in numbers:
        if spans and number == spans[-1][1] + 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in spans) or "none"
