import pytest
from builder import Trace
from rule_cases import steps, view


@pytest.fixture
def diamond(ingest):
    """mm feeds relu, and both feed add. Half of add's result goes to sum."""

    def step(t, _):
        x, product = t.tensor(4, 8), t.tensor(4, 8)
        with t.op("aten::linear", [x], [product]), t.op("aten::addmm", [x], [product]):
            t.launch("sgemm_nn", 1)
            t.work(48)
        total = t.call("aten::add", t.call("aten::relu", product), product)
        t.call("aten::sum", view(t, "aten::slice", total, 2, 8), out=t.tensor())

    return ingest(steps(step))


def lineage(store, query, run, **params):
    return [(row["depth"], row["name"].removeprefix("aten::")) for row in store.query(query, runs=run, params=params)]


def test_each_producer_appears_once_at_its_least_depth(store, diamond):
    start, add, linear, relu = store.query("producers", runs=diamond, params={"name": "aten::sum"})
    assert [row["depth"] for row in (start, add, linear, relu)] == [0, 1, 2, 2]
    assert (add["feeds"], add["shape"], add["dtype"], add["bytes"]) == (start["id"], [2, 8], "float32", 64)
    assert (linear["feeds"], linear["shape"], linear["bytes"]) == (add["id"], [4, 8], 128)
    assert lineage(store, "producers", diamond, id=start["id"], depth=1) == [(0, "sum"), (1, "add")]


@pytest.mark.parametrize("params", [{"name": "sgemm"}, {"name": "*::addm?"}, {}])
def test_a_kernel_a_nested_op_and_the_default_start_from_the_operator(store, diamond, params):
    assert lineage(store, "consumers", diamond, **params) == [(0, "linear"), (1, "relu"), (1, "add"), (2, "sum")]


def test_an_exact_name_wins_and_an_unknown_one_finds_nothing(store, diamond):
    assert lineage(store, "consumers", diamond, name="aten::add") == [(0, "add"), (1, "sum")]
    assert lineage(store, "consumers", diamond, name="no(such[*") == []


def test_residual_connections_do_not_multiply_the_work(store, ingest):
    t = Trace()
    x = t.tensor(4)
    for _ in range(60):
        x = t.call("aten::add", t.call("aten::sin", x), t.call("aten::cos", x))
    t.call("aten::sum", x)
    rows = lineage(store, "producers", ingest(t, timeline=False), name="aten::sum", depth=1000)
    assert (len(rows), rows[-1][0]) == (181, 120)


@pytest.mark.parametrize("execution_trace", [True, False])
def test_op_shapes_sums_outermost_operators_by_shape(store, ingest, execution_trace):
    def step(t, _):
        for rows, us in ((2, 10), (4, 50), (2, 15)):
            with t.op("aten::softmax", [t.tensor(rows, 8), -1]):
                t.call("aten::_softmax", t.tensor(rows, 8), us=us)

    rows = store.query("op-shapes", runs=ingest(steps(step), execution_trace=execution_trace))
    assert [(row["name"], row["shapes"], row["dtypes"], row["count"], row["dur_ns"]) for row in rows] == [
        ("aten::softmax", "[[4,8]]", "float32", 1, 50_000),
        ("aten::softmax", "[[2,8]]", "float32", 2, 25_000),
    ]
