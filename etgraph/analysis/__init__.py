"""Steps, queue depth, waits, critical paths, slack and replay. Pure functions of the model."""
