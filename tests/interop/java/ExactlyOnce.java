import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

final class ExactlyOnce {
    private ExactlyOnce() {}

    /** Runs until something fails. Start it again under the same name, and it goes on from its last commit. */
    static void run(String bootstrap, String name, String from, String to, UnaryOperator<String> transform) {
        Map<String, Object> reading = Map.of(
                "bootstrap.servers", bootstrap,
                "group.id", from + "-to-" + to,
                "group.instance.id", name,
                "isolation.level", "read_committed",
                "enable.auto.commit", false,
                "auto.offset.reset", "earliest");
        Map<String, Object> writing = Map.of("bootstrap.servers", bootstrap, "transactional.id", name);
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
                var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
            // Fences the last run of this name, and aborts what it left open.
            producer.initTransactions();
            consumer.subscribe(List.of(from));
            while (true) {
                var records = consumer.poll(Duration.ofSeconds(1));
                if (records.isEmpty()) {
                    continue;
                }
                producer.beginTransaction();
                for (var record : records) {
                    producer.send(new ProducerRecord<>(to, record.key(), transform.apply(record.value())));
                }
                producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                producer.commitTransaction();
            }
        }
    }
}
