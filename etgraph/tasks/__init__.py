"""The work behind the commands that take several steps. `api` is their only caller."""
