"""What the peer, Holistic Trace Analysis, does for the same question. It runs in an environment of its own.

Usage: python peer.py load|paths FOLDER...
"""

import contextlib
import io
import logging
import sys
import warnings

warnings.filterwarnings("ignore")
logging.disable(logging.CRITICAL)

from hta.trace_analysis import TraceAnalysis  # noqa: E402


def paths_of_every_step(analysis):
    """How many steps got a path, and how many the peer failed on."""
    found = failed = 0
    for rank in analysis.t.get_ranks():
        for instance in range(max(1, len(analysis.t.get_iterations(rank)))):
            try:
                _, success = analysis.critical_path_analysis(rank=rank, annotation="ProfilerStep", instance_id=instance)
            except Exception:
                success = False
            found, failed = found + bool(success), failed + (not success)
    return found, failed


if __name__ == "__main__":
    for folder in sys.argv[2:]:
        with contextlib.redirect_stdout(io.StringIO()):
            analysis = TraceAnalysis(trace_dir=folder)
            result = paths_of_every_step(analysis) if sys.argv[1] == "paths" else ()
        print(*result)
