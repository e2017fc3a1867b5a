"""A stored run as plain values that do not depend on ids which the server or the ingest chose."""

import json
from collections import Counter

from etgraph.graph import schema

LABELS = [kind.label for kind in schema.NODES if kind.indexed and kind not in (schema.CHECK, schema.FINDING)]


def dump(store, run):
    text, links = {}, []
    for label in LABELS:
        for row in store.cypher(
            f"MATCH (r:Run {{name: $run}}) MATCH (n:{label} {{run_id: r.id}}) "
            "RETURN elementId(n) AS id, n, [(m)-[x]->(n) | [elementId(m), x]] AS links",
            {"run": run},
        ):
            text[row["id"]] = json.dumps({**row["n"], "run_id": None}, sort_keys=True)
            links += [
                (link["type"], source, row["id"], json.dumps(link, sort_keys=True)) for source, link in row["links"]
            ]
    return Counter(text.values()), Counter((kind, text.get(a), text[b], fields) for kind, a, b, fields in links)


def strays(store):
    """How many of etgraph's nodes belong to no visible run."""
    labels = "|".join([*LABELS, "Check", "Finding", "EtgraphLane", "EtgraphSource"])
    return store.cypher(
        f"WITH COLLECT {{ MATCH (r:EtgraphRun) RETURN r.id }} AS ids RETURN COUNT {{ MATCH (n:{labels}) "
        "WHERE n.run_id >= 4294967296 AND NOT n.run_id IN ids } + COUNT { MATCH (e:EtgraphEntry) WHERE NOT e:Run } AS n"
    )[0]["n"]
