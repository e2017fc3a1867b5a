"""What a capture records."""

from __future__ import annotations

from dataclasses import dataclass

from etgraph.errors import UsageError

# The first step builds caches and optimizer state; the second lets the profiler's own start-up pass.
WARMUP = 2
# The fewest that give a median and a spread. The files grow with each step.
STEPS = 3


@dataclass(frozen=True)
class Settings:
    folder: str
    """Absolute, since the program may change its working directory."""
    steps: int
    warmup: int
    shapes: bool
    stacks: bool
    memory: bool
    execution_trace: bool
    level: int | None

    def __post_init__(self) -> None:
        for name, value, least in (("steps", self.steps, 1), ("warmup", self.warmup, 0), ("level", self.level or 0, 0)):
            if not isinstance(value, int) or value < least:
                raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
