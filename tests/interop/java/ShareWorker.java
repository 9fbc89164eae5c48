import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Kafka's share consumer, as ../README.md describes it: BOOTSTRAP TOPIC GROUP COUNT */
final class ShareWorker {
    private ShareWorker() {}

    public static void main(String[] args) {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        Map<String, Object> settings =
                Map.of("bootstrap.servers", args[0], "group.id", args[2], "share.acknowledgement.mode", "explicit");
        var seen = new HashSet<String>();
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            for (int left = Integer.parseInt(args[3]); left > 0; ) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(record.value() + "/" + record.deliveryCount().orElseThrow());
                    var type = seen.add(record.value()) ? record.value().toUpperCase(Locale.ROOT) : "ACCEPT";
                    consumer.acknowledge(record, AcknowledgeType.valueOf(type));
                    left--;
                }
                consumer.commitSync().values().stream().flatMap(Optional::stream).forEach(error -> {
                    throw error;
                });
            }
        }
    }
}
