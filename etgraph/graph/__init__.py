"""The property graph of a run: its schema, and its nodes and relationships as columns. No input or output."""
