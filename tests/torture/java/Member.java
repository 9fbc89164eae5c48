import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;

/** A member of a group that reads every topic, commits, and reads its commits back. */
final class Member implements ConsumerRebalanceListener {
    private final ClientContext context;
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final Map<TopicPartition, OffsetAndMetadata> positions = new LinkedHashMap<>();

    Member(ClientContext context) {
        this.context = context;
        consumer = context.consumer(5000);
    }

    void run() throws InterruptedException {
        consumer.subscribe(List.of(ClientContext.PLAIN, ClientContext.OUTPUT, ClientContext.COMPACTED,
                ClientContext.EXPIRING), this);
        for (int round = 1; context.goesOnAfter(50); round++) {
            try {
                poll();
                if (round % 4 == 0 && !positions.isEmpty()) {
                    lookForFollowers();
                    commitOne();
                }
            } catch (KafkaException error) {
                context.note(error);
            }
        }
        consumer.close();
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(it -> context.history().record("Assign", "client", context.name(), "partition",
                it.toString()));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        positions.keySet().removeAll(partitions);
    }

    private void poll() {
        var polled = consumer.poll(Duration.ofMillis(100));
        for (var partition : polled.partitions()) {
            var records = polled.records(partition).stream()
                    .map(it -> List.<Object>of(it.offset(), History.valueOf(it)));
            context.history().record(
                    "Poll", "client", context.name(), "partition", partition.toString(), "records", records.toList());
        }
        positions.putAll(polled.nextOffsets());
    }

    /** Committing every partition would cover up a lost commit before it is seen. */
    private void commitOne() {
        var history = context.history();
        var partition = new ArrayList<>(positions.keySet()).get(context.random().nextInt(positions.size()));
        var position = positions.get(partition);
        var since = history.record(
                "Commit", "client", context.name(), "partition", partition.toString(), "offset", position.offset());
        consumer.commitSync(Map.of(partition, position));
        history.record("Committed", "client", context.name());
        var offsets = new HashMap<String, Long>();
        consumer.committed(consumer.assignment())
                .forEach((it, found) -> offsets.put(it.toString(), found == null ? -1 : found.offset()));
        history.record("Offsets", "group", context.group(), "offsets", offsets, "since", since);
    }

    private void lookForFollowers() {
        var follows = consumer.metrics().values().stream()
                .filter(metric -> metric.metricName().name().equals("preferred-read-replica"))
                .anyMatch(metric -> (Integer) metric.metricValue() >= 0);
        if (follows) {
            context.history().record("Follow", "client", context.name());
        }
    }
}
