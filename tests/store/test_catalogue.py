import pytest
from builder import Trace

import etgraph
from etgraph.store.catalogue import load_catalogue, read_query

BUILT_IN = load_catalogue()
# What may be scanned across runs: a store has few of these.
SMALL = ("Run", "EtgraphRun")


def operators(plan):
    yield plan["operatorType"].partition("@")[0], plan["args"].get("Details", "")
    for child in plan.get("children", ()):
        yield from operators(child)


@pytest.mark.parametrize("name", sorted(BUILT_IN))
def test_no_plan_scans_the_store_and_columns_are_documented(store, real, name):
    query, runs = BUILT_IN[name], [real("dlrm-8rank"), real("patterns")]
    parameters = {**query.bind({}), "runs": runs, "rank": None, "step": None}
    for operator, details in operators(store._session.connection.profile(query.text, parameters)):
        if "Scan" in operator:
            assert operator == "NodeByLabelScan", (operator, details)
            assert details.rpartition(":")[2] in SMALL, details
        if "IndexSeek" in operator:
            assert "run_id =" in details or "run_id IN" in details or "Etgraph" in details, details
    if query.kind == "query":
        assert store._session.connection.table(query.text, parameters)[0] == list(query.columns)
    assert set(query.table) <= set(query.columns)


def test_the_plan_check_catches_a_scan(store, real):
    real("patterns")
    plan = store._session.connection.profile("MATCH (o:Op) WHERE o.name = 'x' RETURN o", {})
    assert ("NodeByLabelScan", "o:Op") in operators(plan)


RULE = """// Sines.
// needs: timeline
// param least = 2: How many make a finding
// advice: Use a
//   table.
MATCH (r:Run) WHERE r.name IN $runs
MATCH (o:Operator {run_id: r.id, name: 'aten::sin'})
WITH r, o.rank AS rank, count(*) AS count, sum(o.dur_ns) AS cost_ns WHERE count >= $least
RETURN r.name AS run, rank, count, cost_ns, cost_ns AS critical_ns;
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_rule_applies_to_stored_runs(ingest, cli, tmp_path, encoding):
    t = Trace()
    for _ in range(2):
        t.call("aten::sin", us=10)
    run = ingest(t)
    (tmp_path / "sines.cypher").write_bytes(RULE.replace("\n", "\r\n").encode(encoding))
    found = cli("query", "sines", "--run", run, "--format", "csv", env={"ETGRAPH_QUERIES": str(tmp_path)}).stdout
    assert found.splitlines()[1].startswith(f"{run},0,sines,,,2,20000,20000,Use a table.,1.0")
    assert "No findings" in cli("query", "sines", "--run", run, "--queries", tmp_path, "--param", "least=3").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("// Sines.\n", "", "line 1: the file must begin with a comment"),
        ("needs: timeline", "needs: coffee", "line 2: a query cannot need 'coffee'"),
        ("needs: timeline", "nedds: timeline", "line 2: expected"),
        ("needs: timeline", "needs timeline", "line 2: expected"),
        ("least = 2", "least = two", "line 3: the default of least must be JSON"),
        ("param least = 2", "param = 2", "line 3: expected `param NAME: TEXT`"),
        ("$least", "$most", r"line 8: \$most is not in the header"),
        ("r.name IN $runs", "true", "line 4: a rule must keep to the runs"),
    ],
)
def test_a_bad_header_is_an_error_with_file_and_line(tmp_path, old, new, message):
    path = tmp_path / "bad.cypher"
    path.write_text(RULE.replace(old, new))
    with pytest.raises(etgraph.UsageError, match=f"bad.cypher, {message}"):
        read_query(path)


def test_a_users_file_cannot_take_a_built_in_name(tmp_path):
    (tmp_path / "summary.cypher").write_text(RULE)
    with pytest.raises(etgraph.UsageError, match="has the same name as"):
        load_catalogue([tmp_path])


def test_parameters_are_checked_by_name_and_type():
    query = BUILT_IN["idle-gaps"]
    assert query.bind({"min_ns": 2.5}) == {"min_ns": 2.5}
    with pytest.raises(etgraph.UsageError, match=r"no parameter 'min'. It takes min_ns"):
        query.bind({"min": 1})
    with pytest.raises(etgraph.UsageError, match="takes a number, not 'soon'"):
        query.bind({"min_ns": "soon"})
