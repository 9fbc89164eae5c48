import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import java.util.function.UnaryOperator;
import java.util.stream.LongStream;
import org.apache.kafka.common.protocol.ApiKeys;

/**
 * Sends one broker the requests of share groups, and hides what depends on its timing or its own choices: how many
 * heartbeats and epochs an assignment takes, and how acquired offsets are divided into ranges.
 */
final class ShareSettler {
    static final Set<ApiKeys> APIS =
            Set.of(SHARE_GROUP_HEARTBEAT, SHARE_GROUP_DESCRIBE, SHARE_FETCH, SHARE_ACKNOWLEDGE);
    /** Scenarios know a member's current epoch by this number. */
    static final int CURRENT_EPOCH = 1;
    /** Kafka unlocks a fetch's partitions, and a closed session's records, after responding. No request shows when. */
    private static final long UNLOCK_NANOS = 2_000_000, RELEASE_NANOS = 50_000_000;

    private final Broker broker;
    /** By member id. */
    private final Map<Object, Object> epochs = new HashMap<>();
    private final Map<Object, List<?>> subscriptions = new HashMap<>();

    ShareSettler(Broker broker) {
        this.broker = broker;
    }

    Tree ask(ApiKeys api, int version, Tree request) {
        if (api == SHARE_GROUP_HEARTBEAT) {
            return heartbeat(version, request);
        }
        var reply = broker.ask(api, version, request);
        if (api == SHARE_GROUP_DESCRIBE) {
            return map(reply, "groups", group -> map(group.with("group_epoch", null, "assignment_epoch", null),
                    "members", member -> member.with("member_epoch", CURRENT_EPOCH)));
        }
        LockSupport.parkNanos(request.is("share_session_epoch", -1) ? RELEASE_NANOS : UNLOCK_NANOS);
        broker.settleGroups();
        return api == SHARE_FETCH
                ? map(reply, "responses", topic -> map(topic, "partitions", ShareSettler::withEachOffset)) : reply;
    }

    /** A member that is in the group then sends more heartbeats, until it has all partitions of its topics. */
    private Tree heartbeat(int version, Tree request) {
        var id = request.get("member_id");
        var epoch = request.is("member_epoch", CURRENT_EPOCH) ? epochs.get(id) : null;
        var reply = broker.ask(SHARE_GROUP_HEARTBEAT, version,
                epoch == null ? request : request.with("member_epoch", epoch));
        if (!reply.succeeded() || reply.number("member_epoch") <= 0) {
            return reply;
        }
        epochs.put(id, reply.get("member_epoch"));
        if (request.get("subscribed_topic_names") != null) {
            subscriptions.put(id, request.list("subscribed_topic_names"));
        }
        var names = subscriptions.get(id);
        var partitions = broker.ask(METADATA, 12, Tree.of("allow_auto_topic_creation", false)).all("topics").stream()
                .filter(topic -> names.contains(topic.get("name"))).mapToInt(it -> it.all("partitions").size()).sum();
        var assigned = new ArrayList<Tree>();
        broker.await("assigns " + names, Connection.TIMEOUT_MS, () -> {
            var next = broker.ask(SHARE_GROUP_HEARTBEAT, version,
                    request.with("member_epoch", epochs.get(id), "subscribed_topic_names", names));
            epochs.put(id, next.get("member_epoch"));
            assigned.clear();
            assigned.addAll(next.all("assignment", "topic_partitions"));
            return assigned.stream().mapToInt(topic -> topic.list("partitions").size()).sum() == partitions;
        });
        return reply.with("member_epoch", CURRENT_EPOCH, "assignment", Tree.of("topic_partitions", assigned));
    }

    /** Lists the acquired offsets one by one, and keeps only the batches that hold one. */
    private static Tree withEachOffset(Tree partition) {
        var acquired = partition.all("acquired_records").stream().flatMap(range ->
                LongStream.rangeClosed(range.number("first_offset"), range.number("last_offset"))
                        .mapToObj(it -> Tree.of("offset", it, "delivery_count", range.get("delivery_count")))).toList();
        var batches = partition.all("records").stream().filter(batch -> acquired.stream().map(it -> it.number("offset"))
                .anyMatch(offset -> batch.number("base_offset") <= offset && offset <= batch.number("last_offset")));
        return partition.with("acquired_records", acquired, "records", batches.toList());
    }

    private static Tree map(Tree tree, String list, UnaryOperator<Tree> each) {
        return tree.has(list) ? tree.with(list, tree.all(list).stream().map(each).toList()) : tree;
    }
}
