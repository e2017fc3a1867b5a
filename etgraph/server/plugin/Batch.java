package etgraph;

import static org.neo4j.token.api.TokenConstants.ANY_LABEL;
import static org.neo4j.token.api.TokenConstants.ANY_RELATIONSHIP_TYPE;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.eclipse.collections.api.set.primitive.IntSet;
import org.eclipse.collections.impl.set.mutable.primitive.IntHashSet;
import org.eclipse.collections.impl.map.mutable.primitive.LongLongHashMap;
import org.neo4j.common.DependencyResolver;
import org.neo4j.common.EntityType;
import org.neo4j.common.Subject;
import org.neo4j.internal.recordstorage.Command;
import org.neo4j.internal.recordstorage.LogCommandSerialization;
import org.neo4j.internal.recordstorage.RecordStorageCommandReaderFactory;
import org.neo4j.internal.recordstorage.RecordStorageEngine;
import org.neo4j.internal.schema.SchemaDescriptor;
import org.neo4j.internal.schema.SchemaDescriptorImplementationNode;
import org.neo4j.kernel.KernelVersion;
import org.neo4j.kernel.KernelVersionProvider;
import org.neo4j.kernel.impl.api.CompleteTransaction;
import org.neo4j.kernel.impl.api.KernelTransactionImplementation;
import org.neo4j.kernel.impl.api.TransactionCommitProcess;
import org.neo4j.kernel.impl.api.txid.TransactionIdGenerator;
import org.neo4j.kernel.impl.store.DynamicAllocatorProviders;
import org.neo4j.kernel.impl.store.InlineNodeLabels;
import org.neo4j.kernel.impl.store.NeoStores;
import org.neo4j.kernel.impl.store.NodeLabelsField;
import org.neo4j.kernel.impl.store.StoreType;
import org.neo4j.kernel.impl.store.record.NodeRecord;
import org.neo4j.kernel.impl.store.record.RelationshipRecord;
import org.neo4j.kernel.impl.transaction.log.CompleteCommandBatch;
import org.neo4j.kernel.impl.transaction.log.TransactionCommitmentFactory;
import org.neo4j.kernel.impl.transaction.tracing.TransactionWriteEvent;
import org.neo4j.lock.LockTracer;
import org.neo4j.lock.ResourceType;
import org.neo4j.memory.EmptyMemoryTracker;
import org.neo4j.storageengine.api.StorageCommand;
import org.neo4j.storageengine.api.StorageEngine;
import org.neo4j.storageengine.api.TransactionApplicationMode;
import org.neo4j.storageengine.api.TransactionIdStore;

/**
 * One batch, built as store records and committed as an ordinary transaction: logged first, then applied to the store,
 * its indexes and its counts. What is skipped is the kernel's bookkeeping of each change, which costs more than all that.
 */
final class Batch {
    private final DependencyResolver services;
    private final KernelTransactionImplementation kernel;
    private final NeoStores stores;
    private final KernelVersion version;
    private final LogCommandSerialization log;
    private final List<StorageCommand> commands = new ArrayList<>();
    private final Chains chains;
    private final Properties properties;
    private final Map<List<Integer>, Long> counts = new HashMap<>();

    Batch(DependencyResolver services, KernelTransactionImplementation kernel) {
        this.services = services;
        this.kernel = kernel;
        stores = ((RecordStorageEngine) services.resolveDependency(StorageEngine.class)).testAccessNeoStores();
        version = services.resolveDependency(KernelVersionProvider.class).kernelVersion();
        log = RecordStorageCommandReaderFactory.INSTANCE.get(version);
        chains = new Chains(stores, kernel);
        properties = new Properties(stores, kernel, log, commands);
    }

    static LongBuffer longs(Object bytes) {
        return ByteBuffer.wrap((byte[]) bytes).order(ByteOrder.LITTLE_ENDIAN).asLongBuffer();
    }

    /** Records are written unchecked, so no constraint may cover them. The locks taken here keep that true. */
    boolean isUnconstrained(List<Map<String, Object>> nodeBlocks, List<Map<String, Object>> relationshipBlocks)
            throws Exception {
        IntHashSet labels = new IntHashSet(), types = new IntHashSet();
        for (Map<String, Object> block : nodeBlocks) {
            for (Object name : (List<?>) block.get("labels")) {
                labels.add(kernel.tokenWrite().labelGetOrCreateForName((String) name));
            }
        }
        for (Map<String, Object> block : relationshipBlocks) {
            types.add(kernel.tokenWrite().relationshipTypeGetOrCreateForName((String) block.get("type")));
        }
        labels.each(label -> keepSchemaStill(ResourceType.LABEL, label));
        types.each(type -> keepSchemaStill(ResourceType.RELATIONSHIP_TYPE, type));
        List<SchemaDescriptor> guarded = new ArrayList<>();
        kernel.schemaRead().constraintsGetAll().forEachRemaining(constraint -> guarded.add(constraint.schema()));
        // A constraint that is still being created has only its index so far.
        kernel.schemaRead().indexesGetAll().forEachRemaining(index -> {
            if (index.isUnique()) {
                guarded.add(index.schema());
            }
        });
        return guarded.stream().noneMatch(schema -> Arrays.stream(schema.getEntityTokenIds())
                .anyMatch((schema.entityType() == EntityType.NODE ? labels : types)::contains));
    }

    /** Call isUnconstrained first. Returns the new nodes' ids, block after block. */
    byte[] write(List<Map<String, Object>> nodeBlocks, List<Map<String, Object>> relationshipBlocks) throws Exception {
        List<NodeRecord> created = new ArrayList<>();
        for (Map<String, Object> block : nodeBlocks) {
            addNodes(block, created);
        }
        for (Map<String, Object> block : relationshipBlocks) {
            addRelationships(block, created);
        }
        chains.addCommands(log, commands);
        counts.forEach((key, count) -> commands.add(
                key.size() == 1
                        ? new Command.NodeCountsCommand(log, key.get(0), count)
                        : new Command.RelationshipCountsCommand(log, key.get(0), key.get(1), key.get(2), count)));
        commit();
        ByteBuffer ids = ByteBuffer.allocate(Long.BYTES * created.size()).order(ByteOrder.LITTLE_ENDIAN);
        created.forEach(node -> ids.putLong(node.getId()));
        return ids.array();
    }

    private void addNodes(Map<String, Object> block, List<NodeRecord> created) throws Exception {
        List<?> names = (List<?>) block.get("labels");
        int[] labels = new int[names.size()];
        for (int i = 0; i < labels.length; i++) {
            labels[i] = kernel.tokenWrite().labelGetOrCreateForName((String) names.get(i));
        }
        Arrays.sort(labels);
        IntSet indexed = indexedKeys(EntityType.NODE, labels);
        byte[] dense = (byte[]) block.get("dense");
        Properties.Column[] columns = properties.columns(block.get("columns"));
        var allocator = DynamicAllocatorProviders.nonTransactionalAllocator(stores).allocator(StoreType.NODE_LABEL);
        for (int row = 0; row < dense.length; row++) {
            NodeRecord node = chains.newNode(dense[row] != 0);
            InlineNodeLabels.putSorted(
                    node,
                    labels,
                    stores.getNodeStore(),
                    allocator,
                    kernel.cursorContext(),
                    kernel.storeCursors(),
                    EmptyMemoryTracker.INSTANCE);
            properties.attach(node, columns, row, indexed);
            created.add(node);
        }
        count(dense.length, ANY_LABEL);
        for (int label : labels) {
            count(dense.length, label);
        }
    }

    /** An end below zero counts back from -1 through the batch's own nodes. Any other is a stored node's id. */
    private void addRelationships(Map<String, Object> block, List<NodeRecord> created) throws Exception {
        int type = kernel.tokenWrite().relationshipTypeGetOrCreateForName((String) block.get("type"));
        IntSet indexed = indexedKeys(EntityType.RELATIONSHIP, type);
        LongBuffer[] ends = {longs(block.get("source")), longs(block.get("target"))};
        Properties.Column[] columns = properties.columns(block.get("columns"));
        Ends[] labelled = {new Ends(), new Ends()};
        NodeRecord[] nodes = new NodeRecord[2];
        for (int row = 0; row < ends[0].limit(); row++) {
            for (int side = 0; side < 2; side++) {
                long end = ends[side].get(row);
                nodes[side] = end < 0 ? created.get((int) (-1 - end)) : chains.storedNode(end);
                labelled[side].add(nodes[side]);
            }
            RelationshipRecord relationship = chains.connect(nodes[0], type, nodes[1]);
            properties.attach(relationship, columns, row, indexed);
        }
        for (int counted : new int[] {type, ANY_RELATIONSHIP_TYPE}) {
            count(ends[0].limit(), ANY_LABEL, counted, ANY_LABEL);
            labelled[0].perLabel().forEach((label, count) -> count(count, label, counted, ANY_LABEL));
            labelled[1].perLabel().forEach((label, count) -> count(count, ANY_LABEL, counted, label));
        }
    }

    /** The property keys of every index, the user's too, on any of these labels or types. Their locks are held. */
    private IntSet indexedKeys(EntityType kind, int... tokens) {
        IntHashSet keys = new IntHashSet(), wanted = IntHashSet.newSetWith(tokens);
        kernel.schemaRead().indexesGetAll().forEachRemaining(index -> {
            var schema = index.schema();
            if (schema.entityType() == kind && Arrays.stream(schema.getEntityTokenIds()).anyMatch(wanted::contains)) {
                keys.addAll(schema.getPropertyIds());
            }
        });
        return keys;
    }

    /** How many relationships end at nodes with each label, for the planner's statistics. */
    private final class Ends {
        private final LongLongHashMap perField = new LongLongHashMap();
        private final Map<Long, int[]> labels = new HashMap<>();

        void add(NodeRecord node) {
            if (perField.addToValue(node.getLabelField(), 1) == 1) {
                labels.put(
                        node.getLabelField(),
                        NodeLabelsField.parseLabelsField(node).get(stores.getNodeStore(), kernel.storeCursors()));
            }
        }

        Map<Integer, Long> perLabel() {
            Map<Integer, Long> totals = new HashMap<>();
            labels.forEach((field, own) ->
                    Arrays.stream(own).forEach(label -> totals.merge(label, perField.get(field), Long::sum)));
            return totals;
        }
    }

    private void count(long amount, Integer... key) {
        counts.merge(List.of(key), amount, Long::sum);
    }

    /** The shared locks that keep an index from being created or dropped halfway through the batch. */
    private void keepSchemaStill(ResourceType kind, int token) {
        kernel.lockClient().acquireShared(LockTracer.NONE, kind, token);
        kernel.lockClient().acquireShared(LockTracer.NONE, kind, SchemaDescriptorImplementationNode.TOKEN_INDEX_LOCKING_ID);
    }

    private void commit() throws Exception {
        if (commands.isEmpty()) {
            return;
        }
        kernel.assertOpen();
        kernel.lockClient().prepareForCommit();
        var batch = new CompleteCommandBatch(
                commands,
                TransactionIdStore.UNKNOWN_CONSENSUS_INDEX,
                kernel.startTime(),
                services.resolveDependency(TransactionIdStore.class).getLastCommittedTransactionId(),
                System.currentTimeMillis(),
                kernel.leaseClient().leaseId(),
                version,
                Subject.AUTH_DISABLED);
        var transaction = new CompleteTransaction(
                batch,
                kernel.cursorContext(),
                kernel.storeCursors(),
                services.resolveDependency(TransactionCommitmentFactory.class).newCommitment(),
                services.resolveDependency(TransactionIdGenerator.class));
        services.resolveDependency(TransactionCommitProcess.class)
                .commit(transaction, TransactionWriteEvent.NULL, TransactionApplicationMode.INTERNAL);
    }
}
