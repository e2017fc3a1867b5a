"""Feeds damaged traces to the readers, the linker and `validate`. Only an EtgraphError may come out.

python scripts/fuzz_readers.py --seconds 240
python scripts/fuzz_readers.py --seed 1234 --seconds 0     # repeat one case
"""

import argparse
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from formats.mutations import exercise, samples


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first case; each further one adds 1")
    options = parser.parse_args()
    # NumPy only warns of an overflow, and carries on with a wrong number.
    warnings.simplefilter("error", RuntimeWarning)
    recordings = samples()
    outcomes: Counter[str] = Counter()
    places: set[tuple[str, int | None]] = set()
    deadline = time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as folder:
        while not outcomes or time.monotonic() < deadline:
            seed = options.seed + outcomes.total()
            chance = random.Random(seed)
            try:
                outcomes[exercise(chance.choice(recordings), chance, Path(folder))] += 1
            except Exception as error:
                outcomes["crashed"] += 1
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (frame.filename, frame.lineno) not in places:
                    places.add((frame.filename, frame.lineno))
                    print(f"seed {seed}:", *traceback.format_exception(error, limit=-3), flush=True)
    print(f"{outcomes.total():,} cases:", ", ".join(f"{count:,} {name}" for name, count in outcomes.items()))
    return 1 if places else 0


if __name__ == "__main__":
    sys.exit(main())
