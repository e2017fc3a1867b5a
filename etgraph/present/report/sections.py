"""The words and tables of the report's sections. Each returns None where the run has nothing to show."""

from __future__ import annotations

from collections.abc import Sequence

from etgraph.present.colours import CAUSE_COLOURS
from etgraph.present.findings import TRIVIAL_SHARE, grouped, is_trivial
from etgraph.present.report.contents import Comparison, Detail
from etgraph.present.report.markup import (
    Html,
    cause,
    chart,
    clipped,
    code,
    join,
    named_in,
    note,
    plural,
    section,
    table,
    tag,
)
from etgraph.present.report.verdict import contributors
from etgraph.present.tables import Row, by
from etgraph.present.text import cell, duration, percent

_RULES = 5
_PLACES = 3
_ROWS = 12
_LONGEST_NOTE = 600


def _more(rows: Sequence[object], command: str, shown: int = _ROWS) -> Html | None:
    return note(f"{len(rows) - shown:,} more: ", tag("code", command), ".") if len(rows) > shown else None


def findings(detail: Detail) -> Html:
    every = grouped(detail.findings)
    worthy = [row for row in every if not is_trivial(row)]
    rules = list(by(worthy, "rule").values())[:_RULES]
    rest = len(every) - sum(len(own[:_PLACES]) for own in rules)
    none = f"No finding takes {percent(TRIVIAL_SHARE)} of the critical path." if every else "No rule found anything."
    return section(
        "findings",
        "Findings",
        *(note(text) for text in detail.notes if "stored in detail" in text or "findings unknown" in text),
        *(_finding(own[:_PLACES], several_ranks=len(detail.ranks) > 1) for own in rules),
        None if rules else tag("p", none),
        note(
            "Findings overlap, so do not add them up. " if len(worthy) > 1 else None,
            join([f"{rest:,} smaller: ", tag("code", "etgraph query anti-patterns --all"), "."]) if rest else None,
        ),
    )


def _finding(rows: Sequence[Row], *, several_ranks: bool) -> Html:
    def place(row: Row) -> Html:
        where = f"rank {row['rank']}" + (f" and {row['ranks'] - 1} more" if row["ranks"] > 1 else "")
        facts = [
            where if several_ranks else None,
            row["count"] and plural(row["count"], "time"),
            row["cost_ns"] and f"{duration(row['cost_ns'])} in all",
            row["detail"] and clipped(row["detail"], _LONGEST_NOTE),
            row["source"] and f"at {clipped(row['source'])}",
        ]
        return tag("li", named_in(row["name"], row["scope"]), tag("span", " · ".join(filter(None, facts))))

    worst = rows[0]
    share = None if worst["critical_share"] is None else tag("b", percent(worst["critical_share"]))
    return tag(
        "article",
        tag("div", share, share and tag("small", "of the path"), class_="share"),
        tag("div", tag("h3", worst["rule"]), tag("p", worst["advice"]), tag("ul", *map(place, rows))),
    )


def steps(detail: Detail, thinned: str | None) -> Html | None:
    if not detail.total_ns:
        return None
    job, count = detail.judged[0]["path"] == "job", len(detail.steps)
    ranked = contributors(detail.judged)
    rows = [
        {**row, "step_ns": row["critical_ns"] / count, "share": row["critical_ns"] / detail.total_ns}
        for row in ranked[:_ROWS]
    ]
    if rest := sum(row["critical_ns"] for row in ranked[_ROWS:]):
        others = join([plural(len(ranked) - _ROWS, "other")])
        rows.append({"name": others, "step_ns": rest / count, "share": rest / detail.total_ns})
    partial = any(row["partial"] for row in detail.timed)
    return section(
        "steps",
        "Time by cause, per step",
        chart("steps"),
        note("Hatched steps are partial. " if partial else None, thinned),
        tag("h3", "The largest contributors to the job's path" if job else "The largest contributors"),
        table(["rank"] * job + ["cause", "name", "scope", "step_ns", "share"], rows, {"step_ns": "per step"}),
    )


def timeline(detail: Detail, thinned: Sequence[str]) -> Html:
    causes = [name for name in CAUSE_COLOURS if any(row[f"{name}_ns"] for row in detail.breakdown)]
    controls = tag(
        "div",
        tag("label", "Show ", tag("select", id="step-choice")),
        tag("label", "Threads and streams of ", tag("select", id="rank-choice")),
        class_="controls",
    )
    return section(
        "timeline",
        "Timeline",
        tag("p", "Colour marks the critical path, by cause. Drag to zoom, and double-click to see the whole run."),
        controls,
        chart("timeline"),
        tag("ul", *(tag("li", cause(name)) for name in causes), class_="legend"),
        note(" ".join(thinned), " ", tag("code", "etgraph export"), " writes every event, for Perfetto."),
    )


def queues(detail: Detail) -> Html | None:
    if not detail.queues:
        return None
    ranked = sorted(detail.queues, key=lambda row: -row["kernels"])
    rank = ["rank"] * (len(detail.ranks) > 1)
    columns = [*rank, "device", "stream", "kernels", "max_depth", "mean_depth", "empty_share", "delay_p50_ns"]
    devices = detail.of_judged_steps(detail.devices)
    idle = sum(row["idle_ns"] for row in devices) / (sum(row["window_ns"] for row in devices) or 1)
    return section(
        "queues",
        "Queue depth",
        tag(
            "p",
            "Kernels that are launched but have not begun, over the same time as the timeline. A deep queue means "
            f"that the host is ahead. The device runs nothing for {percent(idle)} of a step.",
        ),
        chart("queues") if detail.events and detail.events.queues else None,
        table(columns, ranked[:_ROWS], {"empty_share": "queue empty", "delay_p50_ns": "median launch delay"}),
        _more(ranked, "etgraph query queue-depth"),
    )


def ranks(detail: Detail) -> Html | None:
    if len(by(detail.breakdown, "rank")) < 2:
        return None
    late = [row for row in detail.stragglers if row["late_count"]]
    headings = {
        "late_count": "times last",
        "caused_wait_ns": "others' waiting",
        "max_late_ns": "latest by",
        "cause": "busy with",
    }
    columns = ["rank", "late_count", "caused_wait_ns", "max_late_ns", "cause", "name", "scope"]
    return section(
        "ranks",
        "Ranks side by side",
        tag(
            "p", "Each rank's mean step, on its own critical path. The rank that waits least keeps the others waiting."
        ),
        chart("ranks"),
        tag("h3", "Stragglers"),
        table(columns, late[:_ROWS], headings) if late else tag("p", "No rank was seen to be late at a collective."),
        _more(late, "etgraph query stragglers"),
    )


def structure(detail: Detail) -> Html | None:
    """What an execution trace can say without a timeline."""
    if detail.total_ns or not detail.top_ops:
        return None
    several = ["rank"] * (len(detail.ranks) > 1)
    chain = contributors(detail.path)[:_ROWS]
    frequent = sorted(detail.top_ops, key=lambda row: -row["count"])
    return section(
        "structure",
        "Ops",
        tag("h3", "On the longest chains of data dependencies") if chain else None,
        table([*several, "name", "scope", "count"], chain) if chain else None,
        tag("h3", "Called most often"),
        table([*several, "name", "count", "self_ns"], frequent[:_ROWS]),
        _more(frequent, "etgraph query top-ops"),
    )


def sources(detail: Detail) -> Html:
    notes = [*detail.run["warnings"], *detail.notes]
    columns = ["rank", "files", "devices", "steps", "ops", "kernels", "linked_share"]
    return section(
        "sources",
        "What this rests on",
        table(columns, detail.ranks[:_ROWS], {"linked_share": "execution trace linked"}),
        _more(detail.ranks, "etgraph query summary"),
        tag("ul", *(tag("li", clipped(text, _LONGEST_NOTE)) for text in notes[:_ROWS]), class_="note"),
        note(f"And {plural(len(notes) - _ROWS, 'more note')}.") if len(notes) > _ROWS else None,
    )


def trend(comparison: Comparison) -> Html | None:
    notes = note(clipped(" ".join(comparison.notes), 4 * _LONGEST_NOTE))
    if len(comparison.trend) < 2:
        return notes if comparison.notes else None
    headings = {
        "time_ns": "median step",
        "change_share": "change",
        "changed": "beyond noise",
        "recorded_at": "recorded",
    }
    earlier = len(comparison.trend) - _ROWS
    return section(
        "trend",
        "Across runs",
        chart("trend"),
        note("Whiskers show the median distance of a step from the median step."),
        table(
            ["run", "recorded_at", "steps", "time_ns", "change_share", "changed"], comparison.trend[-_ROWS:], headings
        ),
        note(f"{earlier:,} earlier: ", tag("code", "etgraph query trend"), ".") if earlier > 0 else None,
        *_diff(comparison.diff),
        notes,
    )


def change(comparison: Comparison) -> Html | None:
    """The diff in a sentence."""
    if not comparison.diff:
        return None
    first = comparison.diff[0]
    was, now, noise = first["base_step_ns"], first["new_step_ns"], first["step_noise_ns"]
    size = f"{percent(abs(now - was) / was)} " if was else ""
    words = "as long as in" if now == was else f"{size}{'longer' if now > was else 'shorter'} than in"
    certainty = "which one step each cannot tell from noise"
    if noise is not None:
        certainty = f"which is {'beyond' if abs(now - was) > noise else 'within'} the noise of {duration(noise)}"
    return tag(
        "p",
        tag("b", f"The mean step of {first['run']} is {words} {first['base_run']}"),
        f": {duration(now)} against {duration(was)}, {certainty}. ",
        tag("a", "See what changed.", href="#trend"),
        id="change",
    )


def _diff(rows: Sequence[Row]) -> list[Html]:
    if not rows:
        return []

    def summed(name: str, own: Sequence[Row]) -> Row:
        return {
            "name": join([name]),
            **{key: sum(row[key] for row in own) for key in ("base_ns", "new_ns", "delta_ns")},
        }

    shown: list[Row] = [
        {**row, "name": join([code(row["name"]), " backward" * row["backward"]]), "shapes": _shapes(row)}
        for row in rows[:_ROWS]
    ]
    if rest := rows[_ROWS:]:
        shown.append(summed(plural(len(rest), "other"), rest))
    columns = ["scope", "name", "shapes", "base_ns", "new_ns", "delta_ns", "status"]
    return [
        tag("h3", f"From {rows[0]['base_run']} to {rows[0]['run']}, per step on the critical path"),
        table(columns, [*shown, summed("whole step", rows)], {"base_ns": "before", "new_ns": "after"}),
    ]


def _shapes(row: Row) -> Html:
    texts = [clipped(cell("", text), 48) for text in (row["base_shapes"], row["shapes"]) if text]
    if len(set(texts)) < len(texts):
        texts[1] = "differs further on"
    return tag("small", *(tag("div", text if place == 0 else f"→ {text}") for place, text in enumerate(texts)))
