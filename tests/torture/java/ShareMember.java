import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicIdPartition;
import org.apache.kafka.common.TopicPartition;

/** A share consumer that accepts, releases and rejects records, and now and then outlasts its locks. */
final class ShareMember {
    private static final int POLL_RECORDS_MAX = 200;
    /** Longer than the lock duration in ../workload.py. */
    private static final int STALL_MS = 2500;
    private static final int POLLS_BETWEEN_STALLS = 150;
    private static final int METRICS_WINDOW_MS = 1000;
    /** Covers the time from a response's arrival until the client has buffered its records. */
    private static final double MARGIN_SECONDS = 0.1;

    /** One partition's records from one poll. The client had buffered none of them at {@code bufferedAfter}. */
    private record Delivery(String id, TopicPartition partition, List<ConsumerRecord<byte[], byte[]>> records,
            double bufferedAfter) {
        List<Place> places() {
            return records.stream().map(it -> new Place(partition, it.offset())).toList();
        }
    }

    private record Place(TopicPartition partition, long offset) {}

    private final ClientContext context;
    private final KafkaShareConsumer<byte[], byte[]> consumer;
    /** The deliveries whose acknowledgements have no result yet. */
    private final Map<Place, Delivery> awaited = new HashMap<>();
    /** These were acknowledged again before the earlier result had come, so a result could be that of either. */
    private final Set<Place> ambiguous = new HashSet<>();
    private double drainedAt = History.now();
    private double connectionsClosed;

    ShareMember(ClientContext context) {
        this.context = context;
        consumer = context.shareConsumer(Map.of(
                "share.acknowledgement.mode", "explicit",
                "share.acquire.mode", context.random().nextBoolean() ? "batch_optimized" : "record_limit",
                "max.poll.records", POLL_RECORDS_MAX,
                "fetch.max.wait.ms", 100,
                "metrics.sample.window.ms", METRICS_WINDOW_MS));
    }

    void run() throws InterruptedException {
        consumer.setAcknowledgementCommitCallback(this::onResult);
        consumer.subscribe(List.of(ClientContext.PLAIN, ClientContext.OUTPUT));
        for (int untilStall = 20; context.goesOnAfter(30); ) {
            try {
                var deliveries = poll();
                if (deliveries.isEmpty()) {
                    continue;
                }
                if (--untilStall == 0) {
                    untilStall = 1 + context.random().nextInt(2 * POLLS_BETWEEN_STALLS);
                    Thread.sleep(STALL_MS);
                } else if (context.random().nextInt(10) == 0) {
                    Thread.sleep(context.random().nextInt(300));
                }
                deliveries.forEach(this::acknowledge);
                // Otherwise the acknowledgements go with the next fetch.
                if (context.random().nextBoolean()) {
                    consumer.commitSync(Duration.ofSeconds(5));
                }
            } catch (KafkaException error) {
                context.note(error);
            }
        }
        try {
            consumer.close(Duration.ofSeconds(5));
        } catch (KafkaException error) {
            context.note(error);
        }
    }

    private List<Delivery> poll() {
        var began = History.now();
        var polled = consumer.poll(Duration.ofMillis(100));
        var deliveries = new ArrayList<Delivery>();
        for (var partition : polled.partitions()) {
            var id = context.name() + "/" + partition + "/" + began;
            var records = polled.records(partition).stream().map(it -> List.<Object>of(it.offset(),
                    History.valueOf(it), it.deliveryCount().orElseThrow(), it.leaderEpoch().orElseThrow()));
            context.history().record("Deliver", "client", context.name(), "delivery", id,
                    "partition", partition.toString(), "records", records.toList());
            deliveries.add(new Delivery(id, partition, polled.records(partition), drainedAt));
        }
        if (polled.count() < POLL_RECORDS_MAX) {
            drainedAt = began;
        }
        return deliveries;
    }

    private void acknowledge(Delivery delivery) {
        var types = delivery.records().stream().map(this::decide).toList();
        context.history().record("Acknowledge", "delivery", delivery.id(),
                "types", types.stream().map(AcknowledgeType::toString).toList());
        for (int i = 0; i < types.size(); i++) {
            consumer.acknowledge(delivery.records().get(i), types.get(i));
        }
        delivery.places().stream().filter(place -> awaited.put(place, delivery) != null).forEach(ambiguous::add);
    }

    /** Every consumer releases the same few records, which therefore run out of attempts. */
    private AcknowledgeType decide(ConsumerRecord<byte[], byte[]> record) {
        int draw = context.random().nextInt(100);
        if (record.offset() % 100 == 7 || draw < 3) {
            return AcknowledgeType.RELEASE;
        }
        return draw == 3 ? AcknowledgeType.REJECT : AcknowledgeType.ACCEPT;
    }

    private void onResult(Map<TopicIdPartition, Set<Long>> offsets, Exception error) {
        var closed = metric("connection-close-total");
        if (closed > connectionsClosed) {
            connectionsClosed = closed;
            context.history().record("Disconnect", "client", context.name());
        }
        var places = new HashSet<Place>();
        offsets.forEach((partition, its) -> its.forEach(it -> places.add(new Place(partition.topicPartition(), it))));
        var deliveries = new HashMap<String, Delivery>();
        places.stream().map(awaited::remove).filter(it -> it != null).forEach(it -> deliveries.put(it.id(), it));
        for (var delivery : deliveries.values()) {
            var own = delivery.places();
            if (error != null) {
                context.history().record("Fail", "delivery", delivery.id(), "since", acquiredAfter(delivery));
            } else if (places.containsAll(own) && own.stream().noneMatch(ambiguous::contains)) {
                context.history().record("Confirm", "delivery", delivery.id(), "since", acquiredAfter(delivery));
            }
        }
    }

    /** The client fetches in the background, and tells only how long its recent fetches took at most. */
    private double acquiredAfter(Delivery delivery) {
        var latencyMs = metric("fetch-latency-max");
        var isCovered = History.now() - delivery.bufferedAfter() < METRICS_WINDOW_MS / 1e3 && !Double.isNaN(latencyMs);
        return delivery.bufferedAfter() - MARGIN_SECONDS
                - (isCovered ? latencyMs : ClientContext.REQUEST_TIMEOUT_MS) / 1e3;
    }

    private double metric(String name) {
        var found = consumer.metrics().values().stream().filter(it -> it.metricName().name().equals(name));
        return (Double) found.findAny().orElseThrow().metricValue();
    }
}
