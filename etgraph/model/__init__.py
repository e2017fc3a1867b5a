"""Typed columns for traces, ranks and runs. No input or output happens here."""
