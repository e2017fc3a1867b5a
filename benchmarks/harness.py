"""Timing whole processes, and printing each figure beside its target."""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import etgraph

ROOT = Path(__file__).parents[1]
PEER = ("holistictraceanalysis==0.5.0", "pandas<3")


@dataclass
class Timed:
    seconds: float
    peak_bytes: int
    output: str


class Bench:
    def __init__(self, corpus, scratch, peer_env):
        self.corpus, self.scratch, self._peer_env = corpus, scratch, peer_env
        self.home = scratch / "home"
        self.missed = 0
        self._names = count()

    def run(self, *command):
        # Both sides get cached bytecode, as they have once installed.
        env = {**os.environ, "ETGRAPH_HOME": str(self.home), "NEO4J_URI": "", "PYTHONDONTWRITEBYTECODE": ""}
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            began = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), env=env, cwd=ROOT, stdout=out, stderr=err)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - began, status
            out.seek(0), err.seek(0)
            if status:
                sys.exit(f"{command} failed:\n{err.read()[-2000:]}")
            return Timed(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), out.read())

    def etgraph(self, *arguments):
        return self.run(sys.executable, "-m", "etgraph", *arguments)

    def ingest(self, folder, name=None):
        name = name or f"run-{next(self._names)}"
        return name, self.etgraph("ingest", folder, "--run", name)

    def inner(self, measure, folder):
        return json.loads(self.run(sys.executable, "-m", "benchmarks.inner", measure, folder).output)

    def peer(self, task, *folders):
        python = self._peer_env / "bin" / "python"
        if not python.exists():
            venv.create(self._peer_env, with_pip=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *PEER], check=True)
        return self.run(python, ROOT / "benchmarks" / "peer.py", task, *folders)

    @contextmanager
    def empty_store(self):
        """A running server on a store of its own."""
        self.home = Path(tempfile.mkdtemp(dir=self.scratch))
        server = etgraph.PrivateServer(self.home)
        try:
            server.start(etgraph.Reporter())
            with etgraph.connect(home=self.home) as store:
                yield store
        finally:
            server.stop()

    def row(self, measure, figures, value, *, least=None, most=None, unit="x"):
        met = value >= least if most is None else value <= most
        self.missed += not met
        target = f"at least {least}{unit}" if most is None else f"at most {most}{unit}"
        print(f"| {measure} | {figures} | {value:.2f}{unit} | {target} | {'met' if met else 'missed'} |", flush=True)

    def fact(self, measure, figures):
        print(f"| {measure} | {figures} | | | |", flush=True)
