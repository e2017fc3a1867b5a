package etgraph;

import java.util.ArrayList;
import java.util.List;
import org.eclipse.collections.impl.map.mutable.primitive.LongObjectHashMap;
import org.neo4j.internal.recordstorage.Command;
import org.neo4j.internal.recordstorage.LogCommandSerialization;
import org.neo4j.internal.recordstorage.RecordCursorTypes;
import org.neo4j.kernel.impl.api.KernelTransactionImplementation;
import org.neo4j.kernel.impl.store.CommonAbstractStore;
import org.neo4j.kernel.impl.store.NeoStores;
import org.neo4j.kernel.impl.store.record.AbstractBaseRecord;
import org.neo4j.kernel.impl.store.record.NodeRecord;
import org.neo4j.kernel.impl.store.record.Record;
import org.neo4j.kernel.impl.store.record.RecordLoad;
import org.neo4j.kernel.impl.store.record.RelationshipGroupRecord;
import org.neo4j.kernel.impl.store.record.RelationshipRecord;
import org.neo4j.lock.LockTracer;
import org.neo4j.lock.ResourceType;
import org.neo4j.memory.EmptyMemoryTracker;
import org.neo4j.storageengine.api.StorageCommand;

/**
 * The node and relationship records of a batch.
 *
 * <p>A node's relationships form a doubly linked chain, whose first member holds the chain's length in place of a
 * predecessor. A dense node has a list of groups instead, sorted by type, each with one chain per direction.
 */
final class Chains {
    private static final long NONE = Record.NULL_REFERENCE.longValue();

    private final NeoStores stores;
    private final KernelTransactionImplementation kernel;
    private final Changes<NodeRecord> nodes;
    private final Changes<RelationshipRecord> relationships;
    private final Changes<RelationshipGroupRecord> groups;

    Chains(NeoStores stores, KernelTransactionImplementation kernel) {
        this.stores = stores;
        this.kernel = kernel;
        nodes = new Changes<>(stores.getNodeStore(), RecordCursorTypes.NODE_CURSOR);
        relationships = new Changes<>(stores.getRelationshipStore(), RecordCursorTypes.RELATIONSHIP_CURSOR);
        groups = new Changes<>(stores.getRelationshipGroupStore(), RecordCursorTypes.GROUP_CURSOR);
    }

    /** Records of one kind, as they were and as they will be. */
    private final class Changes<R extends AbstractBaseRecord> {
        final List<R> before = new ArrayList<>();
        final List<R> after = new ArrayList<>();
        final LongObjectHashMap<R> byId = new LongObjectHashMap<>();
        private final CommonAbstractStore<R, ?> store;
        private final RecordCursorTypes cursor;

        Changes(CommonAbstractStore<R, ?> store, RecordCursorTypes cursor) {
            this.store = store;
            this.cursor = cursor;
        }

        long nextId() {
            return store.getIdGenerator().nextId(kernel.cursorContext());
        }

        R add(R old, R changed) {
            before.add(old);
            after.add(changed);
            byId.put(changed.getId(), changed);
            return changed;
        }

        /** Fails if the record is not in use, as when someone has deleted part of the run. */
        R read(long id) {
            return store.getRecordByCursor(
                    id,
                    store.newRecord(),
                    RecordLoad.NORMAL,
                    kernel.storeCursors().readCursor(cursor),
                    EmptyMemoryTracker.INSTANCE);
        }
    }

    NodeRecord newNode(boolean dense) {
        long id = nodes.nextId();
        NodeRecord node = new NodeRecord(id).initialize(true, NONE, dense, NONE, Record.NO_LABELS_FIELD.longValue());
        node.setCreated();
        return nodes.add(new NodeRecord(id), node);
    }

    NodeRecord storedNode(long id) {
        NodeRecord node = nodes.byId.get(id);
        if (node != null) {
            return node;
        }
        // Together these keep out everyone who would change the node's chains, whether it is dense or not.
        lock(ResourceType.NODE_RELATIONSHIP_GROUP_DELETE, id);
        lock(ResourceType.NODE, id);
        node = nodes.read(id);
        if (node.isDense()) {
            lock(ResourceType.RELATIONSHIP_GROUP, id);
        }
        stores.getNodeStore().ensureHeavy(node, kernel.storeCursors(), EmptyMemoryTracker.INSTANCE);
        return nodes.add(node, new NodeRecord(node));
    }

    RelationshipRecord connect(NodeRecord source, int type, NodeRecord target) {
        long id = relationships.nextId();
        RelationshipRecord added = new RelationshipRecord(id);
        added.setInUse(true);
        added.setCreated();
        added.setLinks(source.getId(), target.getId(), type);
        relationships.add(new RelationshipRecord(id), added);
        prepend(source, added);
        if (source != target) {
            prepend(target, added);
        }
        return added;
    }

    private void prepend(NodeRecord node, RelationshipRecord added) {
        long id = node.getId();
        long first;
        if (!node.isDense()) {
            first = node.getNextRel();
            node.setNextRel(added.getId());
        } else {
            RelationshipGroupRecord group = group(node, added.getType());
            if (added.getFirstNode() == added.getSecondNode()) {
                first = group.getFirstLoop();
                group.setFirstLoop(added.getId());
            } else if (added.getFirstNode() == id) {
                first = group.getFirstOut();
                group.setFirstOut(added.getId());
            } else {
                first = group.getFirstIn();
                group.setFirstIn(added.getId());
            }
        }
        long length = 0;
        if (first != NONE) {
            RelationshipRecord second = relationship(first);
            length = second.getPrevRel(id);
            second.setPrevRel(added.getId(), id);
            second.setFirstInChain(false, id);
        }
        added.setNextRel(first, id);
        added.setPrevRel(length + 1, id);
        added.setFirstInChain(true, id);
    }

    private RelationshipRecord relationship(long id) {
        RelationshipRecord record = relationships.byId.get(id);
        if (record != null) {
            return record;
        }
        lock(ResourceType.RELATIONSHIP, id);
        record = relationships.read(id);
        return relationships.add(record, new RelationshipRecord(record));
    }

    private RelationshipGroupRecord group(NodeRecord node, int type) {
        RelationshipGroupRecord previous = null;
        long next = node.getNextRel();
        while (next != NONE) {
            RelationshipGroupRecord group = groups.byId.get(next);
            if (group == null) {
                RelationshipGroupRecord stored = groups.read(next);
                group = groups.add(stored, new RelationshipGroupRecord(stored));
            }
            if (group.getType() > type) {
                break;
            }
            if (group.getType() == type) {
                if (group.hasExternalDegreesOut() || group.hasExternalDegreesIn() || group.hasExternalDegreesLoop()) {
                    throw new IllegalStateException("node " + node.getId() + " was changed during the ingest");
                }
                return group;
            }
            previous = group;
            next = group.getNext();
        }
        long id = groups.nextId();
        var group = new RelationshipGroupRecord(id).initialize(true, type, NONE, NONE, NONE, node.getId(), next);
        group.setCreated();
        if (previous == null) {
            node.setNextRel(id);
        } else {
            previous.setNext(id);
        }
        return groups.add(new RelationshipGroupRecord(id), group);
    }

    private void lock(ResourceType kind, long id) {
        kernel.lockClient().acquireExclusive(LockTracer.NONE, kind, id);
    }

    /** New records come first, so that a concurrent reader never follows a pointer to one that is not there yet. */
    void addCommands(LogCommandSerialization log, List<StorageCommand> commands) {
        for (boolean created : new boolean[] {true, false}) {
            for (int i = 0; i < relationships.after.size(); i++) {
                if (relationships.after.get(i).isCreated() == created) {
                    commands.add(
                            new Command.RelationshipCommand(log, relationships.before.get(i), relationships.after.get(i)));
                }
            }
            for (int i = 0; i < groups.after.size(); i++) {
                if (groups.after.get(i).isCreated() == created) {
                    commands.add(new Command.RelationshipGroupCommand(log, groups.before.get(i), groups.after.get(i)));
                }
            }
            for (int i = 0; i < nodes.after.size(); i++) {
                if (nodes.after.get(i).isCreated() == created) {
                    commands.add(new Command.NodeCommand(log, nodes.before.get(i), nodes.after.get(i)));
                }
            }
        }
    }
}
