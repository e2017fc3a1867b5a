"""The folder of a capture: one pair of files per rank, all from one recording, each whole or absent."""

from __future__ import annotations

import gzip
import os
import re
from dataclasses import dataclass
from pathlib import Path

from etgraph.errors import UsageError

SCRATCH_PREFIX = ".recording-"
"""Unfinished files lie in hidden folders, which `ingest` passes over."""
AFTER_LAST_STEP = "[after the last step]"

_OWN = re.compile(r"rank(\d+)\.(et|kineto)\.json\.gz")
_OTHER_TRACE = re.compile(r"(?<![a-z])(et|kineto|trace)(?![a-z]).*\.json(\.gz)?$|\.et$", re.IGNORECASE)
_BLOCK = 2**20


@dataclass(frozen=True)
class Draft:
    """A finished recording that is still in its scratch folder."""

    rank: int
    timeline: Path
    execution_trace: Path | None
    unfinished: str | None = None
    """The marker of a step that began but did not end."""

    def has_operators(self) -> bool:
        with self.timeline.open("rb") as lines:
            return any(b'"cpu_op"' in line or b'"kernel"' in line for line in lines)


class RankTaken(UsageError):
    """Another process has written this rank's files."""


def place_in_environment() -> tuple[int, int]:
    """Rank and world size, as torchrun states them."""
    rank, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else (0, 1)


def captured_files(folder: Path) -> dict[Path, int]:
    """Each file that a capture wrote, with its rank."""
    return {path: int(match[1]) for path in sorted(folder.glob("rank*")) if (match := _OWN.fullmatch(path.name))}


def make_room(folder: Path, rank: int, world_size: int, *, replace: bool) -> None:
    """Create the folder, and refuse or delete an earlier capture in it."""
    import psutil

    def is_earlier(path: Path, of_rank: int) -> bool:
        try:
            # A faster rank of this same job may have finished already.
            return of_rank == rank or of_rank >= world_size or path.stat().st_mtime < psutil.Process().create_time()
        except FileNotFoundError:
            return False

    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError("permission denied")
        for path in sorted(folder.glob("[!.]*")):
            if _OTHER_TRACE.search(path.name) and not _OWN.fullmatch(path.name):
                raise UsageError(f"{folder} holds {path.name}, which looks like another trace. Choose another folder.")
        for path in [path for path, of_rank in captured_files(folder).items() if is_earlier(path, of_rank)]:
            if not replace:
                raise UsageError(
                    f"{folder} holds an earlier capture ({path.name}). Choose another folder, or replace that capture "
                    "with --replace (replace=True in Python)."
                )
            path.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(folder, error) from error


def unwritable(folder: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write traces to {folder} ({error.strerror or error}). Choose another folder.")


def publish(draft: Draft, folder: Path) -> list[Path]:
    """Compress the draft and move it into the folder."""
    sources = {"kineto": draft.timeline, "et": draft.execution_trace}
    moves = {
        _compressed(source, draft.unfinished): folder / f"rank{draft.rank}.{kind}.json.gz"
        for kind, source in sources.items()
        if source is not None
    }
    claim = next(iter(moves.values()))
    try:
        claim.touch(exist_ok=False)
    except FileExistsError:
        raise RankTaken(
            f"Another process has written {claim}, so this one's recording is dropped. "
            "Give each process a folder of its own, or its own RANK and the WORLD_SIZE in the environment."
        ) from None
    return [source.replace(target) for source, target in moves.items()]


def _compressed(source: Path, unfinished: str | None) -> Path:
    target = source.with_name(f"{source.name}.gz")
    # The program waits meanwhile, so speed counts for more than size.
    with source.open("rb") as plain, gzip.open(target, "wb", compresslevel=1) as packed:
        while block := plain.read(_BLOCK) + plain.readline():
            # A marker cannot be taken back. Left as it is, whatever follows the loop would count as one more step.
            packed.write(
                block.replace(f'"{unfinished}"'.encode(), f'"{AFTER_LAST_STEP}"'.encode()) if unfinished else block
            )
    return target
