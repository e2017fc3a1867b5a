package etgraph;

import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.neo4j.common.DependencyResolver;
import org.neo4j.graphdb.Label;
import org.neo4j.graphdb.Node;
import org.neo4j.graphdb.ResourceIterator;
import org.neo4j.graphdb.Transaction;
import org.neo4j.internal.recordstorage.RecordStorageEngine;
import org.neo4j.kernel.impl.api.KernelTransactionImplementation;
import org.neo4j.kernel.impl.coreapi.InternalTransaction;
import org.neo4j.kernel.impl.factory.GraphDatabaseFacade;
import org.neo4j.kernel.internal.Version;
import org.neo4j.procedure.Context;
import org.neo4j.procedure.Description;
import org.neo4j.procedure.Mode;
import org.neo4j.procedure.Name;
import org.neo4j.procedure.Procedure;
import org.neo4j.storageengine.api.StorageEngine;

/** The private server's fast way in. Only etgraph's writer calls it; see store/record_loader.py for the other side. */
public class Procedures {
    /** The layout of the arguments. A client that finds another number, as after an upgrade, uses plain Cypher. */
    private static final long PROTOCOL = 2;

    @Context
    public DependencyResolver services;

    public static class Answer {
        public final Object value;

        Answer(Object value) {
            this.value = value;
        }
    }

    @Procedure(name = "etgraph.protocol", mode = Mode.READ)
    @Description("Internal to etgraph: the version of etgraph.load, or 0 if this database must not use it.")
    public Stream<Answer> protocol(@Name("release") String release) {
        // The record layout and the commit path are internals, and only the client's locked release was tested.
        boolean usable = Version.getNeo4jVersion().equals(release)
                && services.resolveDependency(StorageEngine.class) instanceof RecordStorageEngine;
        return Stream.of(new Answer(usable ? PROTOCOL : 0));
    }

    @Procedure(name = "etgraph.load", mode = Mode.WRITE)
    @Description("Internal to etgraph: commits one batch of a run. Returns the node ids; null if the permit is gone; "
            + "false if a constraint covers the batch.")
    public Stream<Answer> load(
            @Name("run") long run,
            @Name("permit") long permit,
            @Name("nodes") List<Map<String, Object>> nodes,
            @Name("relationships") List<Map<String, Object>> relationships)
            throws Exception {
        // The caller's transaction loses its locks the moment that its client dies. This one keeps them to the end.
        try (Transaction own = services.resolveDependency(GraphDatabaseFacade.class).beginTx()) {
            if (!holdPermit(own, run, permit)) {
                return Stream.of(new Answer(null));
            }
            var kernel = (KernelTransactionImplementation) ((InternalTransaction) own).kernelTransaction();
            byte[] ids;
            try (var statement = kernel.acquireStatement()) {
                Batch batch = new Batch(services, kernel);
                if (!batch.isUnconstrained(nodes, relationships)) {
                    return Stream.of(new Answer(false));
                }
                ids = batch.write(nodes, relationships);
            }
            own.commit();
            return Stream.of(new Answer(ids));
        }
    }

    /** Whoever clears a run away deletes its permits first, and so waits for the batches that are under way. */
    private static boolean holdPermit(Transaction own, long run, long permit) {
        try (ResourceIterator<Node> found = own.findNodes(Label.label("EtgraphLane"), "run_id", run, "lane", permit)) {
            if (!found.hasNext()) {
                return false;
            }
            found.next().setProperty("touched", System.currentTimeMillis());
            return true;
        }
    }
}
