"""What was released keeps working."""

import gzip
import json
from collections import defaultdict
from datetime import datetime

import pytest
from released.surface import HERE, RUNS, answers, public_names


@pytest.mark.parametrize("frozen", sorted(HERE.glob("names-*.txt")), ids=lambda path: path.name)
def test_no_public_name_has_gone(frozen):
    assert set(frozen.read_text().splitlines()) - set(public_names()) == set()


@pytest.mark.parametrize("path", sorted(HERE.glob("store-*.json.gz")), ids=lambda path: path.name)
def test_a_released_store_opens_and_answers(store, path):
    frozen = json.loads(gzip.decompress(path.read_bytes()))
    store.remove(store.ingest_demo())
    alike, ids = defaultdict(list), {}
    for node in frozen["nodes"]:
        node["fields"] |= {
            name: datetime.fromisoformat(text) for name, text in node["fields"].items() if name.endswith("_at")
        }
        alike[":".join(node["labels"])].append(node)
    for labels, rows in alike.items():
        statement = (
            f"UNWIND $rows AS row CREATE (n:{labels}) SET n = row.fields RETURN row.key AS key, elementId(n) AS id"
        )
        ids |= {row["key"]: row["id"] for row in store.cypher(statement, {"rows": rows}, write=True)}
    for kind in {link["type"] for link in frozen["links"]}:
        rows = [[ids[link["a"]], ids[link["b"]], link["fields"]] for link in frozen["links"] if link["type"] == kind]
        store.cypher(
            "UNWIND $rows AS row MATCH (a) WHERE elementId(a) = row[0] MATCH (b) WHERE elementId(b) = row[1] "
            f"CREATE (a)-[r:{kind}]->(b) SET r = row[2]",
            {"rows": rows},
            write=True,
        )
    store.cypher(
        "MATCH (s:EtgraphStore) SET s.format = $n", {"n": int(path.name.split("-")[1].split(".")[0])}, write=True
    )
    try:
        assert answers(store) == frozen["answers"]
        assert store.query("input-stall", runs=RUNS)[0]["run"] == RUNS[0]
    finally:
        store.remove(RUNS)
