"""The rules on recorded traces whose faults are known."""

import pytest

PLANTED = {
    "patterns": {"input-stall", "fusible-chain", "manual-attention", "growing-cat", "layout-copy"},
    "convnet-wasteful": {"duplicate-compute", "dead-result", "cast-round-trip", "index-loop"},
}
SEVEN = PLANTED["convnet-wasteful"] | {"per-tensor-optimizer", "zeroed-grads", "bias-before-norm"}


@pytest.fixture
def findings(store, real):
    return lambda name: store.query("anti-patterns", runs=real(name)).rows


def rules(rows):
    return {row["rule"] for row in rows}


@pytest.mark.parametrize("run", PLANTED)
def test_planted_blocks_are_found_and_decoys_are_not(findings, run):
    rows = findings(run)
    assert rules(row for row in rows if row["scope"] == f"planted:{row['rule']}") == PLANTED[run]
    assert [row for row in rows if f"decoy:{row['rule']}" in row["scope"]] == []
    assert all(0 <= row["critical_ns"] <= row["cost_ns"] for row in rows)


def test_one_query_tells_the_wasteful_convnet_from_its_twin(store, real):
    rows = store.query("anti-patterns", runs=[real("convnet-wasteful"), real("convnet-clean")])
    assert rules(row for row in rows if row["run"] == "convnet-wasteful") >= SEVEN
    assert not rules(row for row in rows if row["run"] == "convnet-clean") & SEVEN


def test_workers_end_the_input_stall(store, real):
    rows = store.query("input-stall", runs=[real("resnet50-workers0"), real("resnet50-workers4")])
    assert [row["run"] for row in rows] == ["resnet50-workers0"]


@pytest.mark.parametrize("run", ["h100-owlv2", "mi300-owlv2"])
def test_the_loader_comes_first_and_is_not_blamed_on_anything_else(findings, run):
    rows = findings(run)
    assert rows[0]["rule"] == "input-stall"
    assert sum(row["critical_share"] for row in rows if row["rule"] == "blocking-copy") > 0.005
    assert not rules(rows) & {"device-starved", "launch-bound", "host-pause"}


def test_a_full_queue_is_not_launch_bound(findings):
    assert findings("h100-bert")[0]["rule"] == "launch-bound"
    assert "launch-bound" not in rules(findings("full-queue"))
    assert "queue-full" in rules(findings("full-queue"))


def test_the_sleeping_rank_is_the_only_straggler(store, real):
    rows = store.query("straggler", runs=[real("ddp-straggler"), real("ddp-balanced")])
    assert [(row["run"], row["rank"], row["name"]) for row in rows] == [("ddp-straggler", 1, "load_batch")]
