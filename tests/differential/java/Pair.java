import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Set;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Errors;

/** Both brokers, for the length of one scenario. It sends each request to both, lets them settle, and compares. */
final class Pair implements AutoCloseable {
    private static final Set<ApiKeys> CHANGE_METADATA = Set.of(CREATE_TOPICS, DELETE_TOPICS, CREATE_PARTITIONS,
            ALTER_CONFIGS, INCREMENTAL_ALTER_CONFIGS, ALTER_CLIENT_QUOTAS, ALTER_USER_SCRAM_CREDENTIALS,
            ALTER_PARTITION_REASSIGNMENTS);
    private static final Set<ApiKeys> WRITE_MARKERS = Set.of(END_TXN, INIT_PRODUCER_ID, WRITE_TXN_MARKERS);
    private static final Set<ApiKeys> ONLY_READ = Set.of(FETCH, LIST_OFFSETS, METADATA, OFFSET_FOR_LEADER_EPOCH,
            OFFSET_FETCH, FIND_COORDINATOR, CONSUMER_GROUP_DESCRIBE, SHARE_GROUP_DESCRIBE, STREAMS_GROUP_DESCRIBE);

    /** The brokers no longer hold the same state, so the rest of the scenario would show nothing. */
    static final class Diverged extends RuntimeException {
        private static final long serialVersionUID = 1;
    }

    private record Side(Broker broker, Aliases aliases, ShareSettler shares) {}

    /** A request that may wait for other members of its group, on a connection of its own to each broker. */
    private record Parked(Call call, List<Connection> connections, Consumer<Tree> then) {}

    private final List<Side> sides;
    private final String title;
    private final Report report;
    private final List<Parked> parked = new ArrayList<>();
    private int step;

    /** Kafka comes first. */
    Pair(List<Broker> brokers, String title, String prefix, Report report) {
        this.sides = brokers.stream().map(it -> new Side(it, new Aliases(prefix), new ShareSettler(it))).toList();
        this.title = title;
        this.report = report;
    }

    /** Returns Kafka's response. */
    Tree ask(ApiKeys api, int version, Tree whole) {
        var request = Codec.fit(api, version, whole);
        var replies = sides.stream().map(side -> ask(side, api, version, request)).toList();
        var reply = compare(call(api, version, request), replies);
        collect();
        return reply;
    }

    private Tree ask(Side side, ApiKeys api, int version, Tree request) {
        var broker = side.broker();
        if (ShareSettler.APIS.contains(api)) {
            return side.aliases().hide(side.shares().ask(api, version, side.aliases().reveal(request)));
        }
        var reply = broker.ask(api, version, side.aliases().reveal(request));
        if (api == INIT_PRODUCER_ID && reply.is("error_code", Errors.CONCURRENT_TRANSACTIONS.code())) {
            broker.settleTransactions();
            reply = broker.ask(api, version, side.aliases().reveal(request));
        }
        if (api == METADATA && !request.is("allow_auto_topic_creation", false)) {
            // ringmill's first response describes the topics that it creates, and Kafka's second does.
            settleMetadata(side);
            reply = broker.ask(api, version, side.aliases().reveal(request));
        }
        var hidden = side.aliases().hide(api == FETCH ? withEachTopicOnce(reply) : reply);
        if (CHANGE_METADATA.contains(api) || api == METADATA && !request.is("allow_auto_topic_creation", false)) {
            settleMetadata(side);
        }
        if (WRITE_MARKERS.contains(api)) {
            broker.settleTransactions();
        }
        if (api == PRODUCE || WRITE_MARKERS.contains(api)) {
            // Two writes in one millisecond of the broker's clock would tie for the greatest timestamp.
            LockSupport.parkNanos(1_500_000);
        }
        return hidden;
    }

    private void settleMetadata(Side side) {
        side.broker().settleMetadata();
        var topics = side.broker().ask(METADATA, 12, Tree.of());
        report.count(KnownDifferences.EPOCHS_GO_ON, side.aliases().learnEpochs(topics));
    }

    /** Waits for topics that the brokers create after they have answered. */
    void awaitTopics(List<Object> names) {
        for (var side : sides) {
            side.broker().awaitTopics(names);
            settleMetadata(side);
        }
    }

    /** A topic may come several times in a response to Fetch, each time with some of its partitions. */
    private static Tree withEachTopicOnce(Tree fetched) {
        var topics = new LinkedHashMap<Tree, List<Tree>>();
        for (var topic : fetched.all("responses")) {
            topics.computeIfAbsent(topic.with("partitions", null), it -> new ArrayList<>())
                    .addAll(topic.all("partitions"));
        }
        var merged = topics.entrySet().stream().map(it -> it.getKey().with("partitions", it.getValue())).toList();
        return merged.isEmpty() ? fetched : fetched.with("responses", merged);
    }

    /** {@code then} gets Kafka's response, in whichever step that comes. */
    void park(ApiKeys api, int version, Tree whole, Consumer<Tree> then) {
        var request = Codec.fit(api, version, whole);
        var connections = new ArrayList<Connection>();
        for (var side : sides) {
            var connection = new Connection(side.broker().port);
            connection.send(api, version, side.aliases().reveal(request));
            connections.add(connection);
        }
        var call = call(api, version, request);
        parked.add(new Parked(call, connections, then));
        report.trace(title, call, "parked");
        collect();
    }

    private Call call(ApiKeys api, int version, Tree request) {
        return new Call(++step, api, version, request, judge());
    }

    /** What one broker has answered by now, the other must answer too. */
    private void collect() {
        if (!parked.isEmpty()) {
            sides.forEach(side -> side.broker().settleGroups());
        }
        for (var waiting : List.copyOf(parked)) {
            if (waiting.connections().stream().anyMatch(Connection::hasAnswer)) {
                var replies = new ArrayList<Tree>();
                for (var side : sides) {
                    try (var connection = waiting.connections().get(replies.size())) {
                        replies.add(side.aliases().hide(withoutRefusedId(connection.receive())));
                    }
                }
                parked.remove(waiting);
                waiting.then().accept(compare(waiting.call(), replies));
            }
        }
    }

    /** Of the refusals of JoinGroup, only the one that hands out a member id has one that means anything. */
    private static Tree withoutRefusedId(Tree reply) {
        var counts = reply.succeeded() || reply.is("error_code", Errors.MEMBER_ID_REQUIRED.code());
        return counts || !reply.has("member_id") ? reply : reply.with("member_id", "");
    }

    private Tree compare(Call call, List<Tree> replies) {
        report.compared(call, replies.get(0));
        report.trace(title, call, replies.get(0));
        var unlisted = new ArrayList<Difference>();
        var diverged = false;
        for (var difference : Difference.between(call, replies.get(0), replies.get(1))) {
            var rule = KnownDifferences.find(difference);
            rule.ifPresentOrElse(found -> report.count(found.name(), 1), () -> unlisted.add(difference));
            diverged |= rule.map(found -> found.parts().test(difference))
                    .orElse(!onlyReads(call.api(), call.request()));
        }
        if (!unlisted.isEmpty()) {
            report.fail(title, call, unlisted, replies.get(0), replies.get(1));
        }
        if (diverged) {
            throw new Diverged();
        }
        return replies.get(0);
    }

    private static boolean onlyReads(ApiKeys api, Tree request) {
        var inSession = request.has("session_epoch") && !request.is("session_epoch", -1);
        return ONLY_READ.contains(api) && !inSession || api.name.startsWith("Describe") || api.name.startsWith("List");
    }

    Broker judge() {
        return sides.get(0).broker();
    }

    /** Sends a request that is not compared. It takes names only. */
    void cleanUp(ApiKeys api, int version, Tree request) {
        sides.forEach(side -> side.broker().ask(api, version, request));
    }

    @Override
    public void close() {
        parked.forEach(waiting -> waiting.connections().forEach(Connection::close));
        sides.forEach(side -> side.broker().settleMetadata());
    }
}
