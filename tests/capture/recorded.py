"""Reads what a capture wrote, and decides whether the tests that need torch can run."""

import gzip
import json
import os
from importlib.util import find_spec

import pytest


def need_torch():
    if find_spec("torch") is None:
        (pytest.fail if os.environ.get("ETGRAPH_REQUIRE_TORCH") else pytest.skip)("torch is not installed")


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def events(folder, rank=0):
    return sorted(
        (event for event in load(folder / f"rank{rank}.kineto.json.gz")["traceEvents"] if event.get("ph") == "X"),
        key=lambda event: event["ts"],
    )


def annotations(folder, rank=0):
    return [event["name"] for event in events(folder, rank) if event["cat"] == "user_annotation"]


def steps(folder, rank=0):
    """The step numbers, which the two files must agree on."""
    nodes = [node["name"] for node in load(folder / f"rank{rank}.et.json.gz")["nodes"]]
    timed, traced = (
        [int(name.partition("#")[2]) for name in names if name.startswith("ProfilerStep#")]
        for names in (annotations(folder, rank), nodes)
    )
    assert timed == traced
    return timed


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def pairs(*ranks):
    return [f"rank{rank}.{kind}.json.gz" for rank in ranks for kind in ("et", "kineto")]
