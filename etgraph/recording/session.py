"""A capture from its first step to its files: warm-up, recorded steps, and what to keep if it ends early."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from etgraph.errors import UsageError
from etgraph.recording import markers
from etgraph.recording.folder import SCRATCH_PREFIX, Draft, make_room, publish, unwritable
from etgraph.recording.settings import STEPS, WARMUP, Settings

if TYPE_CHECKING:
    from etgraph.recording.profiler import Recorder


def capture(
    folder: str | os.PathLike[str],
    *,
    steps: int = STEPS,
    warmup: int = WARMUP,
    shapes: bool = True,
    stacks: bool = False,
    memory: bool = False,
    execution_trace: bool = True,
    level: int | None = None,
    replace: bool = False,
) -> Capture:
    """Record a loop's execution trace and timeline into `folder`, one pair of files per rank. Needs torch.

        with etgraph.capture("traces/run1") as c:
            for batch in loader:
                train(batch)
                c.step()

    After `warmup` steps it records `steps` more, and the rest of the loop runs unobserved. `shapes`, `stacks` and
    `memory` add input shapes, Python stacks and allocator events to the timeline. With `execution_trace=False` it
    records the timeline alone, which slows the program less. Scopes with a level above `level` are left out.
    An earlier capture in the folder is an error, unless `replace` is true.
    """
    settings = Settings(absolute(folder), steps, warmup, shapes, stacks, memory, execution_trace, level)
    return Capture(settings, replace)


def absolute(folder: str | os.PathLike[str]) -> str:
    if folder == "":
        raise UsageError("The folder's name is empty. Give a folder for the traces.")
    return str(Path(folder).expanduser().absolute())


def require_torch() -> None:
    if find_spec("torch") is None:
        raise UsageError(
            "Capturing needs PyTorch, which is not installed. Install etgraph's `capture` extra, or torch."
        )


class Capture:
    """What `capture` returns. Use it once, as a context manager, on the thread that runs the loop."""

    def __init__(self, settings: Settings, replace: bool) -> None:
        self._session, self._replace, self._entered = Session(settings), replace, False

    @property
    def files(self) -> list[Path]:
        """This rank's files, once they are written."""
        return list(self._session.files)

    def __enter__(self) -> Capture:
        if self._entered:
            raise UsageError("A capture can be used once. Call etgraph.capture() again, with another folder.")
        require_torch()
        from etgraph.recording import profiler

        if Session.current is not None:
            raise UsageError("A capture is already running, and a process has only one profiler. Remove one of them.")
        profiler.require_idle_profiler()
        make_room(self._session.folder, *profiler.place(), replace=self._replace)
        self._entered = True
        self._session.record_first_step(self._session.settings)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            self._session.close()
        except Exception as failure:
            if error is None:
                raise
            # The program's own exception is the one that its author needs to see.
            warnings.warn(f"The capture was not saved: {failure}", stacklevel=2)
        if error is None and self._session.shortfall:
            warnings.warn(self._session.shortfall, stacklevel=2)

    def step(self) -> None:
        """End a step. Call it once per iteration."""
        if not self._entered:
            raise UsageError("The capture has not begun. Write `with etgraph.capture(FOLDER) as c:` around the loop.")
        self._session.step()

    def scope(self, name: str, level: int = 1) -> AbstractContextManager[None]:
        """The same as `etgraph.scope`."""
        return markers.scope(name, level)


class Session:
    """Counts steps, and starts and stops recordings.

    Nobody knows beforehand whether the program will outlast its warm-up. So the first step is recorded too, and that
    draft is what is kept if no later step ends.
    """

    current: Session | None = None

    def __init__(self, settings: Settings, label: str = "") -> None:
        self.settings, self.folder = settings, Path(settings.folder)
        self.files: list[Path] = []
        self.ended_steps = 0
        self.shortfall: str | None = None
        """Says so if the program ended before its warm-up did."""
        self.closed = False
        self._label = label
        self._scratch: Path | None = None
        self._recording: Recorder | None = None
        self._first: Draft | None = None

    @property
    def warming_up(self) -> bool:
        return self.ended_steps < self.settings.warmup

    def record_first_step(self, settings: Settings) -> None:
        with self._closing_on_failure():
            self._start(self._prepared(settings))

    def step(self) -> None:
        if self.closed:
            return
        with self._closing_on_failure():
            self.ended_steps += 1
            done, warmup = self.ended_steps, self.settings.warmup
            if done == warmup + self.settings.steps:
                self.files = publish(self._stop(), self.folder)
                self.abandon()
            elif done > warmup:
                self._prepared(self.settings).begin_step(done)
            else:
                if done == 1 and self._recording is not None:
                    self._first = self._stop()
                if done >= warmup - 1:
                    self._prepared(self.settings)
                if done == warmup:
                    self._start(self._prepared(self.settings))

    def close(self, *, keep_empty: bool = True) -> None:
        """Write what there is. Without `keep_empty`, a recording in which no operator ran is dropped."""
        if self.closed:
            return
        with self._closing_on_failure():
            done, warmup = self.ended_steps, self.settings.warmup
            draft = self._first
            if self._recording is not None and (done == 0 or done > warmup):
                draft = self._stop(last_step_counts=done == 0)
            if 0 < done <= warmup:
                kept = "The first step is kept instead" if draft else "Nothing is kept"
                self.shortfall = f"The capture ended after {done} step(s), all warm-up. {kept}; lower the warm-up."
            if draft is not None and (keep_empty or draft.has_operators()):
                self.files = publish(draft, self.folder)
            self.abandon()

    def leave_to_parent(self) -> Recorder | None:
        """In a forked child: stand down without touching any file. Returns the recording that it inherited."""
        self.closed, Session.current = True, None
        markers.record_levels(None)
        if self._recording is not None:
            self._recording.mute()
        return self._recording

    def _prepared(self, settings: Settings) -> Recorder:
        from etgraph.recording.profiler import Recorder

        Session.current = self
        if self._scratch is None:
            self._scratch = Path(tempfile.mkdtemp(prefix=f"{SCRATCH_PREFIX}{self._label}", dir=self.folder))
        if self._recording is None:
            self._recording = Recorder(settings, self._scratch)
        return self._recording

    def _start(self, recording: Recorder) -> None:
        recording.start()
        markers.record_levels(math.inf if self.settings.level is None else self.settings.level)
        recording.begin_step(self.ended_steps)

    def _stop(self, *, last_step_counts: bool = True) -> Draft:
        recording, self._recording = self._recording, None
        assert recording is not None
        markers.record_levels(None)
        return recording.stop(last_step_counts=last_step_counts)

    def abandon(self) -> None:
        """Free the profiler, and delete whatever has not been published."""
        self.closed, Session.current = True, None
        markers.record_levels(None)
        recording, self._recording = self._recording, None
        if recording is not None:
            with suppress(UsageError):
                recording.discard()
        if self._scratch is not None:
            shutil.rmtree(self._scratch, ignore_errors=True)

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.abandon()
            if isinstance(error, OSError):
                raise unwritable(self.folder, error) from error
            raise


inherited: list[Recorder] = []
"""In a forked child, the muted recording of its parent."""


def _after_fork() -> None:
    if Session.current is not None and (recording := Session.current.leave_to_parent()) is not None:
        inherited.append(recording)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
