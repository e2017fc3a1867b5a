"""Puts the report together as one file that needs nothing else."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson

from etgraph.errors import UsageError
from etgraph.present.colours import CAUSE_COLOURS
from etgraph.present.paths import CAUSE_LABELS
from etgraph.present.report import sections
from etgraph.present.report.contents import Comparison, Detail
from etgraph.present.report.markup import Html, clipped, join, note, plural, tag
from etgraph.present.report.timeline import MOST_EVENTS, timeline_data
from etgraph.present.report.verdict import time_by_cause, verdict
from etgraph.present.tables import by
from etgraph.present.text import harmless

# Plotly takes up to 5 MB, and mail servers commonly refuse more than 10.
_MOST_TIMELINE_BYTES = 4_000_000
_FEWEST_EVENTS = 500
# More bars than this are thinner than three pixels.
_MOST_STEPS = 300
# Whatever a trace holds, the page can reach nothing outside itself.
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_HERE = Path(__file__).parent


def page(detail: Detail, comparison: Comparison, version: str) -> str:
    steps, thinned_steps = _steps(detail)
    timeline, thinned = _timeline(detail)
    data = {
        "causes": {name: {"label": CAUSE_LABELS[name], "colour": colour} for name, colour in CAUSE_COLOURS.items()},
        "steps": steps,
        "timeline": timeline,
        "ranks": _ranks(detail),
        "trend": [
            {"run": harmless(row["run"]), **{key: row[key] for key in ("time_ns", "spread_ns", "changed")}}
            for row in comparison.trend
        ],
    }
    body = tag(
        "main",
        _header(detail, comparison),
        sections.change(comparison),
        verdict(detail),
        sections.findings(detail),
        sections.trend(comparison),
        sections.steps(detail, thinned_steps),
        sections.timeline(detail, thinned) if timeline else None,
        sections.queues(detail),
        sections.ranks(detail),
        sections.structure(detail),
        sections.sources(detail),
        tag("footer", note(f"Made by etgraph {version}.")),
    )
    scripts = []
    if detail.total_ns:
        scripts = [
            tag("noscript", "The charts need JavaScript."),
            tag("script", Html(_json(data)), type="application/json", id="data"),
            tag("script", Html(_plotly())),
            tag("script", _asset("report.js")),
        ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"{tag('title', detail.run['name'], ' · etgraph')}{tag('style', _asset('report.css'))}</head>\n"
        f"<body>{join([body, *scripts])}</body></html>\n"
    )


def _header(detail: Detail, comparison: Comparison) -> Html:
    run = detail.run
    facts = [
        f"the latest of {len(comparison.trend):,} runs" if len(comparison.trend) > 1 else None,
        plural(len(detail.ranks), "rank"),
        plural(max(rank["steps"] for rank in detail.ranks), "step"),
        *sorted({device for rank in detail.ranks for device in rank.get("devices", ())}),
        "recorded_at" in run and f"recorded {run['recorded_at']:%Y-%m-%d %H:%M} UTC",
        *run["tags"],
    ]
    return tag("header", tag("h1", run["name"]), note(" · ".join(clipped(fact) for fact in facts if fact)))


def _steps(detail: Detail) -> tuple[list[dict[str, Any]], str | None]:
    every = list(by(detail.timed, "step").values())
    stride = -(-len(every) // _MOST_STEPS) or 1
    blocks = (every[first : first + stride] for first in range(0, len(every), stride))
    shown = [max(block, key=lambda rows: rows[0]["window_ns"]) for block in blocks]
    steps = [{"label": rows[0]["step"], "partial": rows[0]["partial"], "times": time_by_cause(rows)} for rows in shown]
    return steps, f"Of every {stride:,} steps, the longest is drawn." if stride > 1 else None


def _ranks(detail: Detail) -> list[dict[str, Any]]:
    return [
        {"label": rank, "times": {name: sum(row[f"{name}_ns"] for row in rows) / len(rows) for name in CAUSE_COLOURS}}
        for (rank,), rows in sorted(by(detail.of_judged_steps(detail.breakdown), "rank").items())
    ]


def _timeline(detail: Detail) -> tuple[dict[str, Any] | None, list[str]]:
    if detail.events is None:
        return None, []
    most = MOST_EVENTS
    data, thinned = timeline_data(detail.events, most)
    while len(_json(data).encode()) > _MOST_TIMELINE_BYTES and most > _FEWEST_EVENTS:
        most //= 2
        data, thinned = timeline_data(detail.events, most)
    drawn, timed = len(detail.events.paths.keys() - {None}), len(by(detail.breakdown, "rank"))
    if drawn < timed:
        thinned.insert(0, f"Only the {drawn} of {timed:,} ranks with the most time on the job's path are drawn.")
    if "stacks" in detail.run["has"]:
        thinned.append("Python frames are not drawn.")
    return data, thinned


def _json(data: Any) -> str:
    # Without a `<`, no text can end the script element or open a comment in it.
    return orjson.dumps(data).decode().replace("<", "\\u003c")


def _asset(name: str) -> Html:
    return Html((_HERE / name).read_text("utf-8"))


def _plotly() -> str:
    """Only the package's bundled JavaScript is used, so it is located but not imported."""
    spec = find_spec("plotly")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (script := Path(folder) / "package_data" / "plotly.min.js").is_file():
            return script.read_text("utf-8")
    raise UsageError("The report draws its charts with plotly, which is missing. Run `pip install plotly`.")
