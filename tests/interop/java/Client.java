import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's own client behind the command line of ../README.md. */
final class Client {
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    private Client() {}

    public static void main(String[] args) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        switch (args[0]) {
            case "produce" -> produce(args[1], args[2], args[3], Integer.parseInt(args[4]));
            case "consume" -> consume(args[1], args[2], args[3], args[4], args[5], Integer.parseInt(args[6]));
            default -> throw new IllegalArgumentException("expected produce or consume");
        }
    }

    private static void produce(String bootstrap, String topic, String codec, int partition)
            throws ExecutionException, InterruptedException {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", bootstrap, "compression.type", codec, "linger.ms", 1000);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            var acknowledgements = new ArrayList<Future<?>>();
            for (String line : INPUT.lines().toList()) {
                int colon = line.indexOf(':');
                String key = colon < 0 ? null : line.substring(0, colon);
                Integer chosen = partition < 0 ? null : partition;
                acknowledgements.add(producer.send(new ProducerRecord<>(topic, chosen, key,
                        line.substring(colon + 1))));
            }
            producer.flush();
            for (var acknowledgement : acknowledgements) {
                acknowledgement.get();
            }
        }
    }

    private static void consume(String bootstrap, String topic, String group, String protocol, String commits,
            int count)
            throws IOException {
        var settings = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", bootstrap,
                "group.id", group,
                "group.protocol", protocol,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", commits.equals("auto"),
                "auto.commit.interval.ms", 200,
                "max.poll.records", 1));
        if (protocol.equals("classic")) {
            settings.putAll(Map.of("session.timeout.ms", 10_000, "heartbeat.interval.ms", 500));
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (int handled = 0; handled < count; ) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    handle(consumer, record, commits);
                    handled++;
                }
            }
        }
    }

    private static void handle(Consumer<?, ?> consumer, ConsumerRecord<?, ?> record, String commits)
            throws IOException {
        var next = Map.of(
                new TopicPartition(record.topic(), record.partition()),
                new OffsetAndMetadata(record.offset() + 1, record.leaderEpoch(), ""));
        if (commits.equals("before")) {
            consumer.commitSync(next);
            pause(record);
        }
        report("work", record);
        if (commits.equals("after")) {
            pause(record);
            consumer.commitSync(next);
        }
    }

    private static void pause(ConsumerRecord<?, ?> record) throws IOException {
        report("pause", record);
        INPUT.readLine();
    }

    private static void report(String event, ConsumerRecord<?, ?> record) {
        System.out.println(event + " " + record.partition() + " " + record.offset() + " " + record.value());
    }
}
