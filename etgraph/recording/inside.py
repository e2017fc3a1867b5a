"""The part of `etgraph capture` that runs inside the script's processes. A fault here must not stop the script."""

from __future__ import annotations

import atexit
import functools
import json
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.util import Finalize
from typing import Any

import torch

from etgraph.errors import UsageError
from etgraph.recording import session
from etgraph.recording.folder import RankTaken
from etgraph.recording.optimizers import Iterations, watch_steps
from etgraph.recording.settings import Settings


def attach(request: str, *, leading: bool) -> None:
    """Called once torch is imported. A process that is not `leading` may never train, like a loader's worker."""
    fields = json.loads(request)
    watcher = _Watcher(Settings(**fields["settings"]), fields["label"])
    watch_steps(watcher.stepped)
    atexit.register(watcher.close)
    for owner, method in ((torch.profiler.profile, "start"), (torch.autograd.profiler.profile, "__enter__")):
        setattr(owner, method, _preceded(getattr(owner, method), watcher.give_way))
    if leading and threading.current_thread() is threading.main_thread():
        watcher.begin()


def _preceded(function: Callable[..., Any], first: Callable[[], None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        first()
        return function(*args, **kwargs)

    return both


class _Watcher:
    def __init__(self, settings: Settings, label: str) -> None:
        self._settings, self._label = settings, label
        self._pid = os.getpid()
        self._session: session.Session | None = None
        self._iterations = Iterations()
        self._hook: torch.utils.hooks.RemovableHandle | None = None

    def begin(self) -> None:
        if self._settings.warmup == 0:
            self._record_first_step()
        else:
            # Set-up can run millions of ops. Also, the profiler wakes the device's driver, which must wait until the
            # script has chosen its devices.
            self._hook = torch.nn.modules.module.register_module_forward_pre_hook(self._on_module)

    def _on_module(self, *_: object) -> None:
        # torch.compile traces hooks, and the rest would break its graph.
        if torch.compiler.is_compiling():
            return
        if os.getpid() == self._pid and threading.current_thread() is threading.main_thread():
            self._unhook()
            self._record_first_step()

    def _unhook(self) -> None:
        if self._hook is not None:
            self._hook.remove()
            self._hook = None

    def _record_first_step(self) -> None:
        if self._session is not None:
            return
        self._session = session.Session(self._settings, self._label)
        # The first step may take in a compilation or a whole evaluation, whose stacks alone could fill the memory.
        light = replace(self._settings, stacks=False, memory=False)
        with _reporting_failure():
            self._session.record_first_step(light if self._settings.warmup else self._settings)

    def stepped(self, optimizer: Hashable) -> None:
        self._unhook()
        with _reporting_failure():
            if os.getpid() != self._pid:
                self._adopt_fork()
            if self._session is None:
                self._session = session.Session(replace(self._settings, warmup=self._settings.warmup or 1), self._label)
            if self._iterations.ends_with(optimizer, warming_up=self._session.warming_up):
                self._session.step()

    def _adopt_fork(self) -> None:
        """A forked child that trains gets a capture of its own."""
        self._pid, self._session, self._iterations = os.getpid(), None, Iterations()
        # multiprocessing ends its forked children without running atexit.
        Finalize(None, self.close, exitpriority=0)
        while session.inherited:
            recording = session.inherited.pop()
            recording.unmute()
            with suppress(UsageError):
                recording.discard()

    def give_way(self) -> None:
        """A process has one profiler, and the script's own use of it must keep working."""
        own = self._session = self._session or session.Session(self._settings, self._label)
        if not own.closed:
            _warn("The script starts PyTorch's profiler itself, so the capture ends here. Remove that to capture it.")
            with _reporting_failure():
                if own.ended_steps > own.settings.warmup:
                    own.close()
                else:
                    own.abandon()

    def close(self) -> None:
        own = self._session
        if own is None or own.closed or os.getpid() != self._pid:
            return
        # A process that never stepped may only have started the ones that did.
        with _reporting_failure(), suppress(*[RankTaken] * (own.ended_steps == 0)):
            own.close(keep_empty=False)
            if own.shortfall:
                _warn(own.shortfall)
            elif own.files and own.ended_steps == 0:
                _warn("No optimizer stepped, so all that was recorded is one step.")
            elif own.files:
                recorded = own.ended_steps - own.settings.warmup
                _warn(f"The script ended after {recorded} of the {own.settings.steps} steps to record.")


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _warn(f"The capture failed, and the script goes on: {error}")


def _warn(message: str) -> None:
    print(f"etgraph: warning: {message}", file=sys.stderr, flush=True)
