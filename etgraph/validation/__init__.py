"""Checks trace files without a server."""

from etgraph.validation.files import validate
from etgraph.validation.rows import COLUMNS

__all__ = ["COLUMNS", "validate"]
