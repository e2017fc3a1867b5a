"""What Neo4j Browser is given: links that fill its editor, favourites and a style sheet."""

from __future__ import annotations

import io
import json
import math
import re
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from etgraph.errors import UsageError
from etgraph.graph import schema
from etgraph.present.colours import CAUSE_COLOURS
from etgraph.store.query import Query

# Web servers refuse a request whose line and headers pass 8 kB.
_LONGEST_REQUEST = 6000
_PARAMETER = re.compile(r"//[^\n]*|/\*.*?\*/|'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"|`[^`]*`|\$(\w+)", re.DOTALL)
_HEADER = re.compile(r"\A(//[^\n]*\n)+")
_FOLDERS = {"drawing": "etgraph drawings", "query": "etgraph queries", "rule": "etgraph rules"}
_CHOOSE = """\
// Choose the latest run (start here)
:param [{runs, rank, step}] => {
  MATCH (r:EtgraphRun) WITH r ORDER BY r.ingested_at DESC LIMIT 1
  RETURN collect(r.name) AS runs, null AS rank, null AS step
}
"""

_GREY = "#d5d9e0"
_DARK = "#39424e"
# Colour, diameter and caption. Of a node's labels, the one listed last wins.
_NODES = {
    **{node.label: (_GREY, 50, "{name}" if "name" in node.properties else node.label) for node in schema.NODES},
    "Run": (_DARK, 80, "{name}"),
    "Rank": (_DARK, 65, "rank {rank}"),
    "Step": (_DARK, 65, "step {step}"),
    "JobStep": (_DARK, 65, "job step {step}"),
    "Stream": (_GREY, 50, "stream {stream}"),
    "Tensor": ("#f5e6b3", 50, "{dtype} {shape}"),
    "Kernel": (CAUSE_COLOURS["compute"], 80, "{name}"),
    "Collective": (CAUSE_COLOURS["comm"], 65, "{name}"),
    "Check": (CAUSE_COLOURS["comm_wait"], 80, "{rule}"),
    "Finding": (CAUSE_COLOURS["comm_wait"], 65, "{count} x {name}"),
    "Op": (CAUSE_COLOURS["untraced"], 65, "{name}"),
    "Operator": (CAUSE_COLOURS["host"], 80, "{name}"),
    "Annotation": (_GREY, 80, "{name}"),
    "Frame": (_GREY, 50, "{name}"),
    "Runtime": (CAUSE_COLOURS["launch"], 50, "{name}"),
    "Comm": (CAUSE_COLOURS["comm"], 80, "{name}"),
    "Loader": (CAUSE_COLOURS["input"], 80, "{name}"),
}
_WHITE_TEXT = {_DARK, *(CAUSE_COLOURS[cause] for cause in ("host", "compute", "comm", "comm_wait"))}
# Colour, width and caption.
_RELATIONSHIPS = {
    "CRITICAL": (CAUSE_COLOURS["comm_wait"], 3, "{cause}"),
    "WAITS_FOR": (CAUSE_COLOURS["input"], 3, "waits for {kind}"),
    "FEEDS": (CAUSE_COLOURS["host"], 3, "<type>"),
    "LAUNCHES": (CAUSE_COLOURS["compute"], 2, "<type>"),
    "PART_OF": (CAUSE_COLOURS["comm"], 2, "<type>"),
}


def statement(query: Query, values: Mapping[str, Any]) -> str:
    """The query with `values` written in. After a `:param` line, Browser would show only a tick and no result."""
    body = _PARAMETER.sub(
        lambda match: literal(values[match[1]]) if match[1] in values else match[0], _HEADER.sub("", query.text)
    )
    return f"// {query.name}: {query.summary}\n{body}"


def literal(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Mapping):
        keys = (str(key).replace("\\u0060", "`").replace("`", "``") for key in value)
        return "{" + ", ".join(f"`{k}`: {literal(v)}" for k, v in zip(keys, value.values(), strict=True)) + "}"
    if isinstance(value, str):
        return json.dumps(value.encode("utf-8", "replace").decode(), ensure_ascii=False)
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f"toFloat('{json.dumps(value)}')"
    if isinstance(value, (int, float)):
        text = json.dumps(value).replace("e+", "e")
        return f"({text})" if value < 0 else text
    raise UsageError(f"{value!r} cannot be written into a query for Browser. Give text, a number, a list or a map.")


def link(page: str, uri: str, username: str, database: str | None, editor: str | None = None) -> str:
    scheme, _, address = uri.partition("?")[0].partition("://")
    # A web page cannot skip the check of a certificate, so Browser has no +ssc.
    connection = {"dbms": f"{scheme.replace('+ssc', '+s')}://{quote(username, safe='')}@{address}"}
    url = f"{page}?{urlencode(connection | ({'db': database} if database else {}), quote_via=quote, safe=':/@')}"
    if editor is None:
        return url
    # Browser decodes the whole address before it cuts `arg` at & or #. Cypher reads these escapes anywhere.
    text = editor.rstrip().replace("&", "\\u0026").replace("#", "\\u0023")
    command = f"&cmd=edit&arg={quote(text, safe='')}"
    # Browser also finds the command in the fragment, which is never sent to the server.
    return url + "#" * (len(url) + len(command) > _LONGEST_REQUEST) + command


def favourites(queries: Iterable[Query]) -> bytes:
    """A zip in which each query has its own defaults written in, and keeps $runs, $rank and $step."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("etgraph/choose.cypher", _CHOOSE)
        for query in sorted(queries, key=lambda query: (query.kind, query.name)):
            defaults = {name: param.default for name, param in query.own_params.items() if not param.required}
            archive.writestr(f"{_FOLDERS[query.kind]}/{query.name}.cypher", statement(query, defaults))
    return out.getvalue()


def style_sheet() -> str:
    """In GraSS, Browser's dialect of CSS."""
    rules = {
        "node": {"diameter": "50px", "color": _GREY, "border-width": "2px", "font-size": "10px"},
        "relationship": {
            "color": "#a5abb6",
            "shaft-width": "1px",
            "font-size": "8px",
            "padding": "3px",
            "text-color-external": "#000000",
            "text-color-internal": "#ffffff",
            "caption": '"<type>"',
        },
    }
    for label, (colour, diameter, caption) in _NODES.items():
        rules[f"node.{label}"] = {
            "color": colour,
            "border-color": colour,
            "text-color-internal": "#ffffff" if colour in _WHITE_TEXT else "#1c2430",
            "diameter": f"{diameter}px",
            "caption": f'"{caption}"',
        }
    for name, (colour, width, caption) in _RELATIONSHIPS.items():
        rules[f"relationship.{name}"] = {"color": colour, "shaft-width": f"{width}px", "caption": f'"{caption}"'}
    return "".join(
        f"{selector} {{\n" + "".join(f"  {key}: {value};\n" for key, value in rule.items()) + "}\n"
        for selector, rule in rules.items()
    )
