import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.io.UncheckedIOException;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Errors;

/** One of the two brokers, and the ways to wait for what it does after it has answered. Nothing here is compared. */
final class Broker {
    /** A topic, a group and a transactional id that no scenario uses. */
    static final String PROBE = "probe";
    private static final long START_MS = 180_000;

    final String name;
    final int port;
    private Connection connection;
    private long stamp;

    Broker(String name, int port) {
        this.name = name;
        this.port = port;
    }

    /** Waits for its startup, and has it create the internal topics and load the coordinators. */
    void prepare() {
        await("listens", START_MS, this::connect);
        var topic = Tree.of("name", PROBE, "num_partitions", 1, "replication_factor", 1);
        var creation = Tree.of("topics", List.of(topic), "timeout_ms", START_MS);
        await("creates a topic", START_MS, () -> ask(CREATE_TOPICS, 7, creation).all("topics").get(0).succeeded());
        for (var type : List.of(0, 1)) {
            var search = Tree.of("key", PROBE, "key_type", type);
            await("names a coordinator", START_MS, () -> ask(FIND_COORDINATOR, 3, search).succeeded());
        }
        var start = Tree.of("transactional_id", PROBE, "transaction_timeout_ms", 1000);
        await("loads transactions", START_MS, () -> ask(INIT_PRODUCER_ID, 2, start).succeeded());
        await("loads groups", START_MS, () -> heartbeat().is("error_code", Errors.UNKNOWN_MEMBER_ID.code()));
        var first = Tree.of("topic_name", PROBE, "partitions", List.of(Tree.of("partition_index", 0)));
        var reset = Tree.of("group_id", PROBE + "-share", "topics", List.of(first));
        await("loads share groups", START_MS, () -> ask(ALTER_SHARE_GROUP_OFFSETS, 0, reset)
                .all("responses", "partitions").stream().anyMatch(Tree::succeeded));
        ask(DELETE_GROUPS, 2, Tree.of("groups_names", List.of(reset.get("group_id"))));
    }

    private boolean connect() {
        try {
            connection = new Connection(port);
            return true;
        } catch (UncheckedIOException notYet) {
            LockSupport.parkNanos(100_000_000);
            return false;
        }
    }

    Tree ask(ApiKeys api, int version, Tree request) {
        if (connection.isClosed()) {
            connection = new Connection(port);
        }
        connection.send(api, version, request);
        if (api != PRODUCE || !request.is("acks", 0)) {
            return connection.receive();
        }
        // The only answer to this is that the connection is closed, or that it is not.
        connection.send(API_VERSIONS, 0, Tree.of());
        var next = connection.receive();
        return next.succeeded() ? Tree.of("connection", "open") : next;
    }

    /** A change shows before all parts of Kafka have acted on it, but not before they have on the one before. */
    void settleMetadata() {
        for (int round = 0; round < 2; round++) {
            var value = String.valueOf(++stamp);
            var setting = Tree.of("name", "delete.retention.ms", "value", value);
            var topic = Tree.of("resource_type", 2, "resource_name", PROBE, "configs", List.of(setting),
                    "configuration_keys", List.of(setting.text("name")));
            var request = Tree.of("resources", List.of(topic));
            ask(INCREMENTAL_ALTER_CONFIGS, 1, request);
            await("shows a change of metadata", Connection.TIMEOUT_MS, () -> ask(DESCRIBE_CONFIGS, 4, request)
                    .all("results", "configs").stream().anyMatch(shown -> shown.is("value", value)));
        }
        settleGroups();
    }

    void awaitTopics(List<Object> names) {
        await("creates " + names, Connection.TIMEOUT_MS, () -> ask(METADATA, 12, Tree.of()).all("topics").stream()
                .map(topic -> topic.get("name")).toList().containsAll(names));
    }

    /** The first may overtake a request on another connection, and the second that request's response. */
    void settleGroups() {
        for (int round = 0; round < 3; round++) {
            heartbeat();
        }
    }

    private Tree heartbeat() {
        return ask(HEARTBEAT, 4, Tree.of("group_id", PROBE, "member_id", PROBE));
    }

    void settleTransactions() {
        var ending = Tree.of("state_filters", List.of("PrepareCommit", "PrepareAbort", "PrepareEpochFence"));
        await("completes its transactions", Connection.TIMEOUT_MS,
                () -> ask(LIST_TRANSACTIONS, 0, ending).all("transaction_states").isEmpty());
        settleGroups();
    }

    /** Whether the group exists, although it has never had a member and has no offset. */
    boolean isHollow(Object group) {
        var described = ask(DESCRIBE_GROUPS, 6, Tree.of("groups", List.of(group))).all("groups").get(0);
        return described.succeeded() && described.is("protocol_type", "")
                && ask(OFFSET_FETCH, 7, Tree.of("group_id", group)).all("topics", "partitions").isEmpty();
    }

    void await(String what, long timeoutMs, BooleanSupplier holds) {
        long deadline = System.nanoTime() + timeoutMs * 1_000_000;
        while (!holds.getAsBoolean()) {
            if (System.nanoTime() - deadline > 0) {
                throw new IllegalStateException(name + " never " + what);
            }
            LockSupport.parkNanos(2_000_000);
        }
    }
}
