"""The `.cypher` files, built in and the user's own, and the header that documents each."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from etgraph.errors import UsageError
from etgraph.graph.schema import NEEDS

SUPPLIED = ("runs", "rank", "step")
"""Parameters that every query may use, set from --run, --tag, --rank and --step."""

_FIELD = re.compile(r"(needs|advice|table|param|column)\b\s*([^:=]*?)\s*(?:=\s*(\".*?\"|[^:]*?)\s*)?:\s*(.*)")
_MISSPELT = re.compile(r"(params?|columns?|needs?|advices?)\b|[a-z_]+( \w+)?( = \S+)?:( |$)")
_NOT_CODE = re.compile(r"//[^\n]*|/\*.*?\*/|'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"|`[^`]*`", re.DOTALL)
_EVENTS = re.compile(
    r":(Op|Operator|Annotation|Runtime|Frame|Comm|Loader|Kernel|Tensor|Gap)\s*\{\s*run_id|:(HAS_KERNEL|HAS_THREAD|DATAFLOW)\]->"
)
_NAME = re.compile(r"[A-Za-z_]\w*")


@dataclass(frozen=True)
class Parameter:
    doc: str
    default: Any = None
    required: bool = False


@dataclass
class Query:
    """One catalogue entry. A query with `advice` is a rule: `anti-patterns` runs it."""

    name: str
    path: Path
    text: str
    summary: str = ""
    description: str = ""
    needs: list[str] = field(default_factory=list)
    params: dict[str, Parameter] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    advice: str | None = None
    table: list[str] = field(default_factory=list)
    uses: set[str] = field(default_factory=set)
    reads_events: bool = False
    """It goes through all of a rank's ops, kernels or the like, which only ranks stored in detail have."""
    reads_paths: bool = False

    @property
    def kind(self) -> str:
        return "rule" if self.advice else "drawing" if self.path.parent.name == "browser" else "query"

    @property
    def own_params(self) -> dict[str, Parameter]:
        return {name: param for name, param in self.params.items() if name not in SUPPLIED}

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The query's own parameters: the defaults, overridden by what is given."""
        own = self.own_params
        for name in given.keys() - own.keys():
            takes = f"It takes {', '.join(own)}." if own else "It takes none."
            raise UsageError(f"The query {self.name} has no parameter {name!r}. {takes}")
        for name in {name for name, param in own.items() if param.required} - given.keys():
            raise UsageError(f"The query {self.name} needs --param {name}=VALUE: {own[name].doc}")
        return {name: self._typed(name, given[name]) if name in given else own[name].default for name in own}

    def _typed(self, name: str, value: Any) -> Any:
        default = self.params[name].default
        if isinstance(default, str) and value is not None:
            return value if isinstance(value, str) else json.dumps(value)
        wanted = {bool: "true or false", int: "a number", float: "a number", list: "a JSON list"}
        if default is not None and value is not None and wanted.get(type(value)) != wanted.get(type(default)):
            raise UsageError(f"The parameter {name} of {self.name} takes {wanted.get(type(default))}, not {value!r}.")
        return value


def built_in_folder() -> Path:
    """Inside the package once installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "cypher" if (package / "cypher").is_dir() else package.parent / "cypher"


def load_catalogue(folders: Iterable[Path] = ()) -> dict[str, Query]:
    catalogue: dict[str, Query] = {}
    for folder in (built_in_folder(), *folders):
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Give a folder of .cypher files.")
        for path in sorted(folder.rglob("[!.]*.cypher")):
            if path.stem in catalogue and catalogue[path.stem].path.resolve() != path.resolve():
                raise UsageError(f"{path} has the same name as {catalogue[path.stem].path}. Rename it.")
            catalogue[path.stem] = read_query(path)
    return catalogue


def find_query(catalogue: Mapping[str, Query], name: str) -> Query:
    if name not in catalogue:
        close = get_close_matches(name, catalogue, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise UsageError(f"There is no query {name!r}. {hint}`etgraph query` lists them.")
    return catalogue[name]


def read_query(path: Path) -> Query:
    try:
        raw = path.read_bytes()
        text = raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} cannot be read ({error}). Save it as UTF-8 text.") from error
    query = Query(path.stem, path, text.rstrip().removesuffix(";") + "\n")

    def fail(line: int, problem: str) -> UsageError:
        return UsageError(f"{path}, line {line}: {problem}")

    entries = _header(text)
    if not entries or entries[0][0] != 1 or _FIELD.fullmatch(entries[0][1]):
        raise fail(1, "the file must begin with a comment that says what it finds, such as `// Slow casts.`")
    query.summary = entries[0][1]
    for line, entry in entries[1:]:
        try:
            _apply(query, entry)
        except ValueError as error:
            raise fail(line, str(error)) from None
    code = _NOT_CODE.sub(lambda match: "\n" * match[0].count("\n"), text)
    if not code.strip():
        raise fail(entries[-1][0], "there is no Cypher after the header.")
    query.reads_events, query.reads_paths = (
        bool(_EVENTS.search(re.sub("OPTIONAL MATCH.*", "", code))),
        ":CRITICAL" in code,
    )
    for match in re.finditer(r"\$(\w+)", code):
        query.uses.add(match[1])
        if match[1] not in (*SUPPLIED, *query.params):
            problem = f"${match[1]} is not in the header. Add `// param {match[1]} = DEFAULT: what it means`."
            raise fail(code.count("\n", 0, match.start()) + 1, problem)
    if query.advice and "runs" not in query.uses:
        raise fail(entries[-1][0], "a rule must keep to the runs in $runs: `MATCH (r:Run) WHERE r.name IN $runs`.")
    return query


def _header(text: str) -> list[tuple[int, str]]:
    """The opening comment's entries with their line numbers. An indented line continues the one before."""
    entries: list[tuple[int, str]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.startswith("//"):
            break
        if line.startswith("//  ") and entries:
            entries[-1] = (entries[-1][0], f"{entries[-1][1]} {line[2:].strip()}")
        elif line[2:].strip():
            entries.append((number, line[2:].strip()))
    return entries


def _apply(query: Query, entry: str) -> None:
    match = _FIELD.fullmatch(entry)
    if match is None:
        if _MISSPELT.match(entry):
            raise ValueError(
                "expected `needs: WHAT`, `param NAME = DEFAULT: TEXT`, `column NAME: TEXT`, `table: COLUMNS` "
                "or `advice: TEXT`."
            )
        query.description = f"{query.description} {entry}".strip()
        return
    kind, name, default, text = match.groups()
    named = kind in ("param", "column")
    if not text or bool(_NAME.fullmatch(name)) != named or (name and not named) or (default and kind != "param"):
        raise ValueError(f"expected `{kind}{' NAME' if named else ''}: TEXT`.")
    if named and name in (query.params if kind == "param" else query.columns):
        raise ValueError(f"the {kind} {name} is described twice.")
    listed = [word.strip() for word in text.split(",")]
    if kind == "needs":
        for need in set(listed) - NEEDS.keys():
            raise ValueError(f"a query cannot need {need!r}. It can need: {', '.join(NEEDS)}.")
        query.needs += listed
    elif kind == "param":
        try:
            query.params[name] = Parameter(text, json.loads(default or "null"), required=default is None)
        except ValueError:
            raise ValueError(f'the default of {name} must be JSON, such as 0.5, null or "text".') from None
    elif kind == "column":
        query.columns[name] = text
    elif kind == "table":
        query.table = listed
    else:
        query.advice = text
