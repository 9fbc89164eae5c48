import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.List;
import java.util.TreeSet;
import java.util.stream.LongStream;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Errors;

/** A consumer's share session. It has one partition, because a broker is free to divide its limits among several. */
final class ShareSession {
    private static final int GAP = 0, ACCEPT = 1, RELEASE = 2, REJECT = 3, RENEW = 4;
    private static final int PLENTY = 1 << 24;
    private static final int RECORDS_MAX = 500;

    /** What the sessions on a partition know together. */
    static final class Progress {
        /** The highest offset that any has acquired. */
        private long delivered = -1;
        /** False only if no released record waits for another delivery. */
        private boolean mayRedeliver;
    }

    private final Context context;
    private final Tree sender;
    private final Topics.Partition partition;
    private final TreeSet<Long> acquired = new TreeSet<>();
    private final Progress progress;
    private long epoch;

    ShareSession(Context context, String group, int number, Topics.Partition partition, Progress progress) {
        this.context = context;
        this.partition = partition;
        this.progress = progress;
        sender = Tree.of("group_id", group, "member_id", new Uuid(2, number).toString());
    }

    void step() {
        if (context.chance(10)) {
            sendSpoiled();
        } else if (epoch == 0) {
            fetch(0);
        } else {
            context.oneOf(Context.weigh(10, () -> fetch(0)), Context.weigh(6, this::fetchAndAcknowledge),
                    Context.weigh(12, this::acknowledge), Context.weigh(2, this::renew), Context.weigh(1, this::close));
        }
    }

    void fetch(int waitMs) {
        send(SHARE_FETCH, fetchRequest(epoch == 0 || context.chance(30) ? topics(List.of()) : List.of())
                .with("max_wait_ms", waitMs));
    }

    private void close() {
        var last = context.chance(50) ? topics(batches(List.of(ACCEPT, RELEASE))) : List.<Tree>of();
        var request = context.chance(70) ? acknowledgeRequest(last) : fetchRequest(last);
        send(request.has("max_records") ? SHARE_FETCH : SHARE_ACKNOWLEDGE, request.with("share_session_epoch", -1));
    }

    void cleanUp() {
        context.pair.cleanUp(SHARE_ACKNOWLEDGE, 1, sender.with("share_session_epoch", -1));
    }

    /** It releases nothing, because whether the same fetch acquires that again is a race in Kafka. */
    private void fetchAndAcknowledge() {
        send(SHARE_FETCH, fetchRequest(topics(someBatches(List.of(ACCEPT, ACCEPT, REJECT, GAP)))));
    }

    private void acknowledge() {
        send(SHARE_ACKNOWLEDGE, acknowledgeRequest(topics(someBatches(List.of(ACCEPT, ACCEPT, RELEASE, REJECT, GAP)))));
    }

    private void renew() {
        var renewals = topics(batches(List.of(RENEW, RENEW, ACCEPT)));
        var fetches = context.chance(40);
        var request = fetches ? fetchRequest(renewals).with("max_bytes", context.mostly(0, PLENTY), "min_bytes", 0,
                "max_records", context.mostly(0, 1)) : acknowledgeRequest(renewals);
        var api = fetches ? SHARE_FETCH : SHARE_ACKNOWLEDGE;
        follow(request, context.pair.ask(api, 2, request.with("is_renew_ack", true)));
    }

    private void sendSpoiled() {
        var accepted = topics(batches(List.of(ACCEPT)));
        var api = context.pick(List.of(SHARE_FETCH, SHARE_ACKNOWLEDGE));
        var request = api == SHARE_FETCH ? fetchRequest(accepted) : acknowledgeRequest(accepted);
        var elsewhere = context.chance(50) ? new Topics.Partition(partition.topic(), new Uuid(3, 3), 0)
                : new Topics.Partition(partition.topic(), partition.topic().partitions);
        switch (context.below(5)) {
            case 0 -> send(api, request.with("share_session_epoch", context.any(epoch + 1, epoch + 9, -2)));
            case 1 -> send(api, request.with("share_session_epoch", 0, "topics", topics(List.of(batch(0, 0, ACCEPT)))));
            case 2 -> context.ask(api, request.with("member_id", context.any(null, "", new Uuid(2, -1).toString()),
                    "share_session_epoch", context.any(1, -1)));
            case 3 -> context.ask(api, request.with("group_id", context.any(null, ""), "share_session_epoch", 1));
            default -> send(SHARE_ACKNOWLEDGE, acknowledgeRequest(topics(elsewhere, List.of(batch(0, 0, ACCEPT)))));
        }
    }

    private Tree fetchRequest(List<Tree> topics) {
        var records = context.chance(50) ? RECORDS_MAX : 1 + context.below(6);
        // The brokers round a redelivery up differently, and only version 2 can ask them not to round.
        var isExact = records < RECORDS_MAX && progress.mayRedeliver && !context.dares();
        return acknowledgeRequest(topics).with("min_bytes", 1, "max_bytes", PLENTY, "max_records", records,
                "batch_size", records, "share_acquire_mode", isExact ? 1 : context.any(0, 1));
    }

    private Tree acknowledgeRequest(List<Tree> topics) {
        return sender.with("share_session_epoch", epoch, "topics", topics, "note_delivered", progress.delivered);
    }

    private List<Tree> topics(List<Tree> batches) {
        return topics(partition, batches);
    }

    private static List<Tree> topics(Topics.Partition of, List<Tree> batches) {
        return List.of(Tree.of("topic_id", of.id(),
                "partitions", List.of(Tree.of("partition_index", of.index(), "acknowledgement_batches", batches))));
    }

    /** Usually right. Otherwise malformed, or for offsets that this session may not hold. */
    private List<Tree> someBatches(List<Integer> types) {
        if (!context.chance(20) || progress.delivered < 0 && !context.dares()) {
            return batches(types);
        }
        long at = acquired.isEmpty() || context.chance(30) ? context.below(40) : acquired.first();
        return context.pick(List.of(
                List.of(batch(at, at + context.below(4), ACCEPT)), List.of(batch(at + 1, at, ACCEPT)),
                List.of(batch(at, at + (context.dares() ? 0 : 1), ACCEPT), batch(at, at, REJECT)),
                List.of(batch(at, at + 2, ACCEPT, ACCEPT)),
                List.of(batch(at + 2, at + 2, ACCEPT), batch(at, at, ACCEPT)), List.of(batch(at, at)),
                List.of(batch(at, at, 5)), List.of(batch(at, at, -1)), List.of(batch(at, at, RENEW)),
                List.of(batch(9000, 9001, ACCEPT))));
    }

    /** For some runs of the acquired offsets, with one type for a run or one for each offset. */
    private List<Tree> batches(List<Integer> types) {
        var batches = new ArrayList<Tree>();
        for (var first = acquired.ceiling(0L); first != null; ) {
            long last = first;
            while (acquired.contains(last + 1) && context.chance(80)) {
                last++;
            }
            if (context.chance(80)) {
                var each = LongStream.rangeClosed(first, context.chance(50) ? first : last);
                batches.add(batch(first, last, each.mapToObj(offset -> context.pick(types)).toArray()));
            }
            first = acquired.higher(last);
        }
        return batches;
    }

    private static Tree batch(long first, long last, Object... types) {
        return Tree.of("first_offset", first, "last_offset", last, "acknowledge_types", List.of(types));
    }

    private void send(ApiKeys api, Tree request) {
        var version = context.version(api, request.is("share_acquire_mode", 1) ? 2 : 1, Short.MAX_VALUE);
        follow(request, context.pair.ask(api, version, request));
    }

    private void follow(Tree request, Tree reply) {
        if (reply.is("error_code", Errors.SHARE_SESSION_NOT_FOUND.code())
                || reply.succeeded() && request.is("share_session_epoch", -1)) {
            epoch = 0;
            acquired.clear();
        } else if (reply.succeeded()) {
            epoch = request.number("share_session_epoch") + 1;
        }
        for (var answer : reply.all("responses", "partitions")) {
            if (answer.is(answer.has("records") ? "acknowledge_error_code" : "error_code", 0)) {
                batchesOf(request).forEach(this::forget);
            }
            answer.all("acquired_records").forEach(it -> acquired.add(it.number("offset")));
            progress.delivered = Math.max(progress.delivered, acquired.isEmpty() ? -1 : acquired.last());
        }
        var releases = request.is("share_session_epoch", -1) || batchesOf(request).stream()
                .anyMatch(batch -> batch.list("acknowledge_types").contains((long) RELEASE));
        var findsNothing = reply.succeeded() && request.is("max_records", RECORDS_MAX)
                && reply.all("responses", "partitions", "acquired_records").isEmpty();
        progress.mayRedeliver = releases || progress.mayRedeliver && !findsNothing;
    }

    static List<Tree> batchesOf(Tree request) {
        return request.all("topics", "partitions", "acknowledgement_batches");
    }

    private void forget(Tree batch) {
        var types = batch.list("acknowledge_types");
        long first = batch.number("first_offset");
        acquired.removeIf(offset -> first <= offset && offset <= batch.number("last_offset")
                && !types.get(types.size() == 1 ? 0 : (int) (offset - first)).equals((long) RENEW));
    }
}
