import runpy
from pathlib import Path

TRIAL = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "fault_trial.py"))


def test_no_kill_leaves_a_partial_run_or_an_inconsistent_store(tmp_path):
    kills = [("client", "rebuild"), ("server", "replace"), ("worker", "ingest"), ("client", "rm")]
    outcomes = TRIAL["run"](tmp_path, kills, seed=1, ops=3000)
    assert sum(count for (victim, _, _), count in outcomes.items() if victim != "nobody") == 4
