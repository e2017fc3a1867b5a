import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    """Real traces with known answers, which are not part of the repository."""
    folder = Path(os.environ.get("ETGRAPH_CORPUS") or Path(__file__).parents[2] / "shared" / "traces")
    if not (folder / "public").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no trace corpus in {folder}; set ETGRAPH_CORPUS")
    return folder
