import sys
from dataclasses import replace

import pytest

import etgraph
from etgraph.store.interop import py2neo_graph


def test_py2neo_reads_the_graph(store, gpu_run):
    pytest.importorskip("py2neo")
    graph = store.py2neo_graph()
    run = graph.nodes.match("Run", name=gpu_run).first()
    assert graph.nodes.match("Kernel", run_id=run["id"], name="gemm_kernel").count() == 6
    path = graph.evaluate(
        "MATCH p = ()-[:LAUNCHES]->(:Kernel {run_id: $id, name: 'relu_kernel'}) RETURN p", id=run["id"]
    )
    assert [node["name"] for node in path.nodes] == ["cudaLaunchKernel", "relu_kernel"]
    graph.service.connector.close()


def test_py2neo_takes_a_routing_address(store):
    pytest.importorskip("py2neo")
    endpoint = store._session.connection.endpoint
    graph = py2neo_graph(replace(endpoint, uri=endpoint.uri.replace("bolt", "neo4j", 1)))
    assert graph.evaluate("RETURN 1 + 1") == 2
    graph.service.connector.close()


def test_rows_become_a_data_frame_with_exact_integers(store, gpu_run):
    pytest.importorskip("pandas")
    frame = store.query("step-breakdown", runs=gpu_run).to_pandas()
    assert frame.set_index("step")["input_ns"].to_dict() == {1: 400_000, 2: 400_000, 3: 400_000}
    gaps = store.cypher("UNWIND [$big, null] AS ns RETURN ns", {"big": 2**62 + 1}).to_pandas()["ns"]
    assert (gaps[0], gaps.isna().tolist()) == (2**62 + 1, [False, True])
    assert list(store.cypher("UNWIND [] AS ns RETURN ns").to_pandas().columns) == ["ns"]


def test_a_missing_package_names_its_extra(store, monkeypatch):
    for package, use in (("py2neo", store.py2neo_graph), ("pandas", etgraph.Result([], []).to_pandas)):
        monkeypatch.setitem(sys.modules, package, None)
        with pytest.raises(etgraph.UsageError, match=f"`{package}` extra"):
            use()
