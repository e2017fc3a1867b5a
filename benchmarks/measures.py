"""The measures, in groups that can be run alone. Each side's figure is the median of its tries."""

import shutil
import time
from statistics import median

from benchmarks import generate

TRIES = 3
WARM_UPS = 3
RUNS = 100
GB = 10**9


def _median(action, tries=TRIES):
    return median(action().seconds for _ in range(tries))


def _settle(bench, folder):
    """A server that has just started is still compiling the code that writes and reads."""
    for _ in range(WARM_UPS):
        name, _ = bench.ingest(folder)
        bench.etgraph("query", "critical-path", "--run", name)


def peer(bench):
    folders = [bench.corpus / "public" / name for name in ("h100-owlv2", "diff-control", "full-queue")]
    bench.peer("load", bench.corpus / "public" / "h100-bert")
    for folder in folders:
        _settle(bench, folder)
    for folder in folders:
        tries = []
        for _ in range(TRIES):
            theirs = bench.peer("paths", folder).seconds
            name, ingest = bench.ingest(folder)
            first, again = (bench.etgraph("query", "critical-path", "--run", name).seconds for _ in range(2))
            tries.append((theirs, ingest.seconds + first, again))
        theirs, ours, again = map(median, zip(*tries, strict=True))
        bench.row(
            f"Ingest and critical path, `{folder.name}`", f"{ours:.2f} s; peer {theirs:.2f} s", theirs / ours, least=2
        )
        bench.row(f"Asking again, `{folder.name}`", f"{again:.2f} s; peer {theirs:.2f} s", theirs / again, least=10)


def large(bench):
    folder = bench.corpus / "captured" / "transformer-large"
    tries = [(bench.inner("orjson", folder), bench.inner("client", folder)) for _ in range(TRIES)]
    theirs = median(seconds for seconds, _ in tries)
    phases = sorted((own for _, own in tries), key=lambda own: sum(own.values()))[TRIES // 2]
    ours, parts = sum(phases.values()), ", ".join(f"{name} {seconds:.2f}" for name, seconds in phases.items())
    bench.row(
        "Client work, `transformer-large`", f"{ours:.2f} s ({parts}); orjson {theirs:.2f} s", theirs / ours, least=1
    )
    ingests = [bench.ingest(folder)[1] for _ in range(TRIES)]
    whole, peak = median(own.seconds for own in ingests), max(own.peak_bytes for own in ingests)
    bench.row("Client peak memory on it", f"whole ingest {whole:.1f} s", peak / GB, most=1, unit=" GB")
    ways = bench.inner("writers", folder)
    figures = f"{ways['records']:.2f} s; portable Cypher {ways['cypher']:.2f} s; plain {ways['plain']:.2f} s"
    bench.row("Writing it", figures, ways["plain"] / ways["records"], least=3)


def longer(bench):
    folder = bench.corpus / "captured" / "transformer-large"
    tenfold = generate.longer(folder, bench.scratch / "tenfold", 10)
    once = _median(lambda: bench.ingest(folder)[1])
    _, ten = bench.ingest(tenfold)
    bench.row("Ten times that size, time", f"{ten.seconds:.1f} s against {once:.1f} s", ten.seconds / once, most=12)
    bench.row("Ten times that size, client memory", "default server heap", ten.peak_bytes / GB, most=4, unit=" GB")
    shutil.rmtree(tenfold)


def wider(bench):
    source = bench.corpus / "public" / "dlrm-8rank"
    folders = [generate.wider(source, bench.scratch / f"ranks-{times}", times) for times in (1, 8)]
    _settle(bench, folders[0])
    eight, many = (_median(lambda folder=folder: bench.ingest(folder)[1]) for folder in folders)
    bench.row("64 ranks against 8", f"{many:.2f} s against {eight:.2f} s", many / eight, most=10)


def history(bench):
    folder = bench.corpus / "public" / "full-queue"
    with bench.empty_store() as store:
        queries = [row["name"] for row in store.catalogue() if row["kind"] == "query"]

        def ingest_seconds():
            name, timed = bench.ingest(folder)
            store.remove(name)
            return timed.seconds

        def query_seconds(name):
            return min(bench.etgraph("query", name, "--run", "first").seconds for _ in range(2))

        for _ in range(WARM_UPS):
            ingest_seconds()
        ingest_alone = median(ingest_seconds() for _ in range(TRIES))
        store.ingest(folder, run="first")
        alone = {name: query_seconds(name) for name in queries}
        for number in range(1, RUNS):
            store.ingest(folder, run=f"run-{number:03}")
        ingest_among = median(ingest_seconds() for _ in range(TRIES))
        figures = f"{ingest_among:.2f} s against {ingest_alone:.2f} s"
        bench.row(
            f"Ingest into {RUNS} runs of `{folder.name}`, against none", figures, ingest_among / ingest_alone, most=1.5
        )
        among = {name: query_seconds(name) for name in queries}
        worst = max(queries, key=lambda name: among[name] / alone[name])
        figures = f"`{worst}`, {among[worst]:.2f} s against {alone[worst]:.2f} s"
        bench.row(f"One run's query there, worst of {len(queries)}", figures, among[worst] / alone[worst], most=1.5)
        began = time.perf_counter()
        store.query("anti-patterns")
        bench.fact("Applying all rules to those runs once", f"{time.perf_counter() - began:.0f} s")
        theirs = bench.peer("load", *[folder] * RUNS).seconds
        for name in ("trend", "anti-patterns"):
            ours = _median(lambda name=name: bench.etgraph("query", name))
            bench.row(
                f"`{name}` over those runs", f"{ours:.2f} s; peer loads them in {theirs:.0f} s", theirs / ours, least=50
            )


def size(bench):
    sizes = []
    for name in ("dataflow", "transformer-large"):
        with bench.empty_store() as store:
            ops = store.ingest(bench.corpus / "captured" / name)[0]["ops"]
        sizes.append(_store_bytes(bench))
    bench.fact("Bytes stored per op, `transformer-large`", f"{(sizes[1] - sizes[0]) / ops:,.0f}")


def _store_bytes(bench):
    """Space in use by the records and indexes of a stopped store. The transaction log is not part of it."""
    return sum(path.stat().st_blocks * 512 for path in bench.home.glob("**/databases/neo4j/**/*") if path.is_file())
