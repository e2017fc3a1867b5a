"""Kills the client or the server at random moments of ingest, --replace and rm, and checks that every run is whole.

Usage: python scripts/fault_trial.py [--kills 60] [--seed 0]
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import etgraph
from etgraph.server import archive
from etgraph.server.home import Home
from etgraph.server.installation import install

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from builder import Trace
from store.dumping import LABELS, strays

CONTENTS = "CALL (r) {{ {} }} RETURN r.name AS run, collect([nodes, links, time]) AS contents".format(
    " UNION ALL ".join(
        f"MATCH (n:{label} {{run_id: r.id}}) RETURN count(n) AS nodes, sum(COUNT {{ (n)<--() }}) AS links, "
        "sum(n.dur_ns) AS time"
        for label in LABELS
    )
)


def write_trace(folder, ops):
    t = Trace()
    for step in range(4):
        with t.step(step):
            value = t.tensor(8, device="cuda:0")
            for index in range(ops // 4):
                with t.scope(f"layer{index % 7}"):
                    value = t.call("aten::sin", value)
                    t.launch("sin", us=4)
            t.sync()
    return t.write(folder)


class Trial:
    def __init__(self, folder, seed, ops):
        self.rng, self.home = random.Random(seed), folder / "home"
        self.server, self.store = etgraph.PrivateServer(self.home), etgraph.connect(home=self.home)
        self.traces = [write_trace(folder / f"trace{n}", ops + 400 * n) for n in range(2)]
        self.outcomes = Counter()
        self.whole = []
        for trace in self.traces:
            self.store.ingest(trace, run="a", replace=True)
            self.whole.append(self.contents()["a"])

    def contents(self):
        return {row["run"]: row["contents"] for row in self.store.cypher(f"MATCH (r:EtgraphRun) {CONTENTS}")}

    def spawn(self, arguments, portable):
        env = {**os.environ, "ETGRAPH_HOME": str(self.home), "NEO4J_URI": ""}
        if portable:
            # Addressed like an external server, it is written to with plain Cypher.
            status = self.server.status()
            env |= {"NEO4J_URI": status.uri, "NEO4J_PASSWORD": status.password_file.read_text().strip()}
        command = [sys.executable, "-m", "etgraph", *map(str, arguments)]
        return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def entries(self):
        return {tuple(row.values()) for row in self.store.cypher("MATCH (e:EtgraphEntry) RETURN e.id, e:Run")}

    def prepare(self, action, variant):
        """The run `a` is a bystander, and `b` is there exactly if the action needs it."""
        present = "b" in self.contents()
        if action == "ingest" and present:
            self.store.remove("b")
        elif action != "ingest" and not present:
            self.store.ingest(self.traces[1 - variant], run="b")
        elif self.rng.random() < 0.7:
            # Otherwise most kills would land in the clearing of earlier leftovers.
            self.store._session.sweep()

    def round(self, victim):
        """One command, interrupted soon after it first changes the store. False if it finished first."""
        action, variant = self.rng.choice(("ingest", "replace", "rm")), self.rng.randrange(2)
        self.prepare(action, variant)
        before, name = self.contents(), "b"
        arguments = ["rm", name] if action == "rm" else ["ingest", self.traces[variant], "--run", name]
        entries = self.entries()
        # An external client waits half a minute for a dead server to come back.
        client = self.spawn(
            arguments + ["--replace"] * (action == "replace"), victim == "client" and self.rng.random() < 0.4
        )
        while client.poll() is None and self.entries() == entries:
            time.sleep(0.01)
        time.sleep(self.rng.expovariate(1 / 0.5))
        struck = client.poll() is None
        if struck:
            os.kill(client.pid if victim == "client" else self.server.status().pid, signal.SIGKILL)
        complaint = client.communicate()[1]
        assert client.returncode in (0, 2, -signal.SIGKILL), complaint
        assert "Traceback" not in complaint and "Unexpected" not in complaint, complaint
        after = self.contents()
        wanted = {run: own for run, own in before.items() if run != name}
        wanted |= {} if action == "rm" else {name: self.whole[variant]}
        assert after == wanted or (after == before and client.returncode != 0), (action, name, before, after, complaint)
        self.outcomes[victim if struck else "nobody", action, "done" if after == wanted else "not done"] += 1
        return struck

    def finish(self):
        self.store.ingest(self.traces[0], run="last")
        assert strays(self.store) == 0
        self.server.stop()
        assert archive.inconsistency(Home.at(self.home), install(etgraph.Reporter())) is None

    def close(self):
        self.store.close()
        self.server.stop()


def run(folder, victims, seed, ops):
    trial = None
    try:
        trial = Trial(folder, seed, ops)
        for victim in victims:
            while not trial.round(victim):
                pass
        trial.finish()
        return trial.outcomes
    finally:
        trial.close() if trial else etgraph.PrivateServer(folder / "home").stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chosen = random.Random(options.seed).choices(("client", "server"), (4, 1), k=options.kills)
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = run(Path(scratch), chosen, options.seed, ops=4000)
    for (victim, action, outcome), count in sorted(outcomes.items()):
        print(f"killed {victim:<6} during {action:<7} {outcome:<8} {count:3}")
    print(
        f"{options.kills} kills: no run was lost or partial, nothing was left over, and the store files are consistent."
    )
