"""Fills the cache with verified jars."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from etgraph.progress import Reporter
from etgraph.server.files import exclusively, explaining
from etgraph.server.jars import Jar


def fetch(jars: Sequence[Jar], cache: Path, reporter: Reporter, what: str, *, patient: bool = True) -> list[Path]:
    """The files of `jars`, downloading any that are missing or damaged. A complete cache is only read.

    Without `patient`, a repository that cannot be reached is given up at once.
    """
    folder = cache / "jars"
    if wanted := _not_intact(jars, folder):
        from etgraph.server.download import download

        with explaining(cache, "ETGRAPH_CACHE"):
            folder.mkdir(parents=True, exist_ok=True)
            with exclusively(cache / "fetch.lock", reporter, f"fetching {what}"):
                for leftover in folder.glob("*.part"):
                    leftover.unlink(missing_ok=True)
                if wanted := _not_intact(wanted, folder):
                    if damaged := [jar.name for jar in wanted if (folder / jar.name).exists()]:
                        reporter.warn(f"Fetching {len(damaged)} damaged jar(s) again, such as {folder / damaged[0]}.")
                    with reporter.task(f"Fetching {what}", sum(jar.size for jar in wanted)) as advance:
                        download(wanted, folder, advance, patient=patient)
    return [folder / jar.name for jar in jars]


def _not_intact(jars: Sequence[Jar], folder: Path) -> list[Jar]:
    with ThreadPoolExecutor(4) as pool:
        intact = pool.map(lambda jar: jar.is_intact(folder / jar.name), jars)
        return [jar for jar, good in zip(jars, intact, strict=True) if not good]
