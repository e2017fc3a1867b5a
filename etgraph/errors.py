"""The errors that etgraph raises on purpose. Each message names the file or setting, and the remedy."""


class EtgraphError(Exception):
    """Base of every error that a user can act on. The command line prints it and exits with status 2."""


class TraceError(EtgraphError):
    """A trace file is missing, damaged, too large, or not a trace."""


class ServerError(EtgraphError):
    """The Neo4j server cannot be fetched, started, reached or written to."""


class UsageError(EtgraphError):
    """A name, option or query does not fit what the store holds."""
