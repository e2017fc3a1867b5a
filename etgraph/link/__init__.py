"""Joins: file to file, execution trace to timeline, launch to kernel, forward to backward, writer to reader."""
