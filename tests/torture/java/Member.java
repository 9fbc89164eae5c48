import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;

/** A member of a group that reads every topic, commits, and reads its commits back. */
final class Member implements ConsumerRebalanceListener {
    private final Actor actor;
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final Map<TopicPartition, OffsetAndMetadata> positions = new LinkedHashMap<>();

    Member(Actor actor) {
        this.actor = actor;
        consumer = actor.consumer(5000);
    }

    void run() throws InterruptedException {
        consumer.subscribe(List.of(Actor.PLAIN, Actor.LEDGER, Actor.COMPACTED, Actor.EXPIRING), this);
        for (int round = 1; actor.goesOnAfter(50); round++) {
            try {
                poll();
                if (round % 4 == 0 && !positions.isEmpty()) {
                    lookForFollowers();
                    commitOne();
                }
            } catch (KafkaException error) {
                actor.note(error);
            }
        }
        consumer.close();
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(it -> actor.history().record("Assign", "client", actor.name(), "partition", it.toString()));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        positions.keySet().removeAll(partitions);
    }

    private void poll() {
        var polled = consumer.poll(Duration.ofMillis(100));
        for (var partition : polled.partitions()) {
            var records = polled.records(partition).stream().map(it -> List.<Object>of(it.offset(), valueOf(it)));
            actor.history().record(
                    "Poll", "client", actor.name(), "partition", partition.toString(), "records", records.toList());
        }
        positions.putAll(polled.nextOffsets());
    }

    private static String valueOf(ConsumerRecord<byte[], byte[]> record) {
        var serial = record.headers().lastHeader("serial");
        return History.valueOf(serial == null ? new byte[0] : serial.value(), record.key(), record.value());
    }

    /** Committing every partition would cover up a lost commit before it is seen. */
    private void commitOne() {
        var history = actor.history();
        var partition = new ArrayList<>(positions.keySet()).get(actor.random().nextInt(positions.size()));
        var position = positions.get(partition);
        var since = history.record(
                "Commit", "client", actor.name(), "partition", partition.toString(), "offset", position.offset());
        consumer.commitSync(Map.of(partition, position));
        history.record("Committed", "client", actor.name());
        var offsets = new HashMap<String, Long>();
        consumer.committed(consumer.assignment())
                .forEach((it, found) -> offsets.put(it.toString(), found == null ? -1 : found.offset()));
        history.record("Offsets", "group", actor.group(), "offsets", offsets, "since", since);
    }

    private void lookForFollowers() {
        var follows = consumer.metrics().values().stream()
                .filter(metric -> metric.metricName().name().equals("preferred-read-replica"))
                .anyMatch(metric -> (Integer) metric.metricValue() >= 0);
        if (follows) {
            actor.history().record("Follow", "client", actor.name());
        }
    }
}
