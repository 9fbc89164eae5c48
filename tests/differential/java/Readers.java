import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The requests that look at partitions, and DeleteRecords. */
final class Readers {
    private static final int PLENTY = 1 << 24;

    private final Context context;
    private final Topics topics;
    private final Map<Topics.Partition, Long> ends = new HashMap<>();
    private long session;
    private int sessionEpoch;
    private int sessionVersion;

    Readers(Context context, Topics topics) {
        this.context = context;
        this.topics = topics;
    }

    void step() {
        context.oneOf(Context.weigh(12, this::fetch), Context.weigh(10, this::fetchInSession),
                Context.weigh(10, this::listOffsets), Context.weigh(2, this::offsetForLeaderEpoch),
                Context.weigh(3, this::describeProducers), Context.weigh(2, this::deleteRecords));
    }

    void noteEnd(Topics.Partition partition, long end) {
        ends.put(partition, end);
    }

    boolean mayBeUnused(Topics.Partition partition) {
        return ends.getOrDefault(partition, 0L) == 0;
    }

    private Object offsetIn(Topics.Partition partition) {
        long end = ends.getOrDefault(partition, 0L);
        return context.mostly(context.any(0, end, context.below(end + 1), context.below(end + 1)), end + 1, end + 50,
                -1, -2);
    }

    private Object leaderEpoch() {
        return context.mostly(context.any(-1, 0), 1, -2);
    }

    /**
     * Kafka spends the limit of a whole answer on batches that it cuts short. So with several partitions, that limit
     * admits either one batch or all. In a session no limit binds, because each broker takes turns in its own way.
     */
    private Tree fetchOf(List<Topics.Partition> partitions, boolean inSession) {
        var wanted = topics.nestWithIds(partitions, "topic", "partitions", partition -> Tree.of(
                "partition", partition.index(), "current_leader_epoch", leaderEpoch(),
                "fetch_offset", offsetIn(partition), "last_fetched_epoch", context.mostly(-1, 0, 0, 1),
                "log_start_offset", -1,
                "partition_max_bytes", inSession ? PLENTY : limit(!partition.topic().repacked)));
        return Tree.of("replica_id", -1, "max_wait_ms", 0, "min_bytes", context.any(0, 1, PLENTY),
                "max_bytes", inSession ? PLENTY : limit(partitions.size() == 1 && !partitions.get(0).topic().repacked),
                "isolation_level", context.below(2), "session_id", 0, "session_epoch", -1, "topics", wanted);
    }

    private Object limit(boolean mayBeTight) {
        return context.mostly(mayBeTight && context.chance(40) ? context.below(1500) : PLENTY, 0, 1);
    }

    private void fetch() {
        learn(context.ask(FETCH, fetchOf(topics.some(4), false)));
    }

    private void fetchInSession() {
        var partitions = topics.some(3);
        var request = fetchOf(partitions, true);
        if (session == 0 || context.chance(8)) {
            sessionVersion = context.version(FETCH, 7, Short.MAX_VALUE);
            request = request.with("session_id", session, "session_epoch", context.chance(80) ? 0 : -1);
            session = (Long) learn(context.pair.ask(FETCH, sessionVersion, request)).fields()
                    .getOrDefault("session_id", 0L);
            sessionEpoch = 1;
            return;
        }
        var forgotten = topics.some(2).stream().filter(it -> !partitions.contains(it) && context.chance(15)).toList();
        request = request.with("session_id", context.mostly(session, 7), "session_epoch",
                context.mostly(sessionEpoch, sessionEpoch + 1),
                "topics", context.chance(40) ? List.of() : request.get("topics"),
                "forgotten_topics_data", topics.nestWithIds(forgotten, "topic", "partitions", Topics.Partition::index));
        int version = context.chance(4) ? context.version(FETCH, 7, Short.MAX_VALUE) : sessionVersion;
        var reply = learn(context.pair.ask(FETCH, version, request));
        sessionEpoch += reply.succeeded() ? 1 : 0;
        session = reply.succeeded() ? reply.number("session_id") : context.chance(50) ? session : 0;
    }

    private Tree learn(Tree fetched) {
        for (var topic : fetched.all("responses")) {
            topic.all("partitions").stream().filter(Tree::succeeded).forEach(it -> noteEnd(
                    new Topics.Partition(topics.of(topic), it.number("partition_index")), it.number("high_watermark")));
        }
        return fetched;
    }

    private void listOffsets() {
        var wanted = Topics.nest(context.stutter(topics.some(3)), "name", "partitions", partition -> Tree.of(
                "partition_index", partition.index(), "current_leader_epoch", leaderEpoch(), "timestamp",
                context.mostly(
                        context.any(-1, -2, -3, Writers.time(context), Writers.time(context)), 0, -4, -5, -6, -7,
                        Long.MAX_VALUE)));
        context.ask(LIST_OFFSETS, Tree.of(
                "replica_id", -1, "isolation_level", context.below(2), "topics", wanted,
                "timeout_ms", Topics.TIMEOUT_MS));
    }

    private void offsetForLeaderEpoch() {
        var wanted = Topics.nest(topics.some(3), "topic", "partitions", partition -> Tree.of("partition",
                partition.index(), "current_leader_epoch", leaderEpoch(), "leader_epoch", context.any(0, 0, 1, -1)));
        context.ask(OFFSET_FOR_LEADER_EPOCH, Tree.of("replica_id", context.any(-1, -2), "topics", wanted));
    }

    private void describeProducers() {
        var wanted = Topics.nest(topics.some(3), "name", "partition_indexes", Topics.Partition::index);
        context.ask(DESCRIBE_PRODUCERS, Tree.of("topics", wanted));
    }

    private void deleteRecords() {
        var wanted = Topics.nest(topics.some(2), "name", "partitions",
                partition -> Tree.of("partition_index", partition.index(), "offset", offsetIn(partition)));
        context.ask(DELETE_RECORDS, Tree.of("topics", wanted, "timeout_ms", Topics.TIMEOUT_MS));
    }
}
