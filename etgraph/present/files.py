"""Writes a user's output file whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from etgraph.errors import UsageError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch file, which becomes `path` if the block succeeds. A bad path fails before the block runs."""
    scratch = path.parent / f".etgraph-{os.urandom(6).hex()}.part"
    try:
        # Renaming onto a device or a pipe would remove it.
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file. Give the name of a file to write.")
        target = path.resolve()
        scratch = target.with_name(scratch.name)
        scratch.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch(exist_ok=False)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror or error}. Choose a writable place with free space."
        ) from error
    finally:
        with suppress(OSError):
            scratch.unlink()
