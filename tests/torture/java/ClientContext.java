import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.slf4j.LoggerFactory;

/** What each client is given, and the settings that they share. */
record ClientContext(
        String name,
        String group,
        String groupProtocol,
        String rack,
        String bootstrap,
        int delayFactor,
        Random random,
        History history,
        CountDownLatch stop) {

    // As in ../workload.py.
    static final String PLAIN = "plain", OUTPUT = "output", COMPACTED = "compacted", EXPIRING = "expiring";
    static final int PARTITIONS = 3;

    static final int REQUEST_TIMEOUT_MS = 3000;

    /** Pauses, and says whether the run goes on. */
    boolean goesOnAfter(long milliseconds) throws InterruptedException {
        return !stop.await(milliseconds * delayFactor, TimeUnit.MILLISECONDS);
    }

    KafkaProducer<byte[], byte[]> producer(Map<String, Object> own) {
        var settings = settings();
        settings.put("compression.type", random.nextBoolean() ? "none" : "gzip");
        settings.put("max.in.flight.requests.per.connection", Integer.getInteger("inFlight"));
        settings.putAll(own);
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    KafkaConsumer<byte[], byte[]> consumer(int pollRecordsMax) {
        var settings = settings();
        settings.putAll(Map.of(
                "group.id", group,
                "group.protocol", groupProtocol,
                "client.rack", rack,
                "isolation.level", "read_committed",
                "enable.auto.commit", false,
                "auto.offset.reset", "earliest",
                "max.poll.records", pollRecordsMax,
                "max.poll.interval.ms", 20_000,
                "default.api.timeout.ms", 10_000));
        if (groupProtocol.equals("classic")) {
            settings.putAll(Map.of("session.timeout.ms", 6000, "heartbeat.interval.ms", 500));
        }
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    KafkaShareConsumer<byte[], byte[]> shareConsumer(Map<String, Object> own) {
        var settings = settings();
        settings.put("group.id", group);
        settings.putAll(own);
        return new KafkaShareConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    /** Logs an error that faults may cause. */
    void note(RuntimeException trouble) {
        LoggerFactory.getLogger(name).warn("{}, caused by {}", trouble, String.valueOf(trouble.getCause()));
    }

    private Map<String, Object> settings() {
        return new HashMap<>(Map.of(
                "bootstrap.servers", bootstrap,
                "request.timeout.ms", REQUEST_TIMEOUT_MS,
                "socket.connection.setup.timeout.ms", 2000,
                "socket.connection.setup.timeout.max.ms", 2000,
                "reconnect.backoff.max.ms", 500,
                "metadata.max.age.ms", 5000,
                "enable.metrics.push", false));
    }
}
