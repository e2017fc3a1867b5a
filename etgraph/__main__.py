"""`python -m etgraph` is the `etgraph` command."""

from etgraph.cli import main

main()
