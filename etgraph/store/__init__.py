"""Neo4j: the connection, the writer, the runs and the query catalogue. The only importer of the driver."""
