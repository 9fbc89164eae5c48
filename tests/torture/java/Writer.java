import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Makes up records and sends them. */
final class Writer {
    private static final int KEYS = 200;
    /** Enough for a batch to bypass the journal. */
    private static final int LARGE_BYTES = 40_000;

    private final ClientContext context;
    private int serials;

    Writer(ClientContext context) {
        this.context = context;
    }

    /** An idempotent producer that retries forever, so that no error is excusable. */
    static void produce(ClientContext context) throws InterruptedException {
        var writer = new Writer(context);
        Map<String, Object> timeout = Map.of("delivery.timeout.ms", Integer.MAX_VALUE, "max.block.ms", Long.MAX_VALUE);
        try (var producer = context.producer(timeout)) {
            while (context.goesOnAfter(20)) {
                for (var topic : List.of(ClientContext.PLAIN, ClientContext.COMPACTED, ClientContext.EXPIRING)) {
                    writer.send(producer, topic, null, null);
                }
            }
            producer.flush();
        }
    }

    void send(Producer<byte[], byte[]> producer, String topic, String transaction, String source) {
        var random = context.random();
        var history = context.history();
        var serial = (context.name() + "/" + serials++).getBytes(StandardCharsets.UTF_8);
        var index = random.nextInt(ClientContext.PARTITIONS);
        var key = Integer.toString(random.nextInt(KEYS));
        var isTombstone = topic.equals(ClientContext.COMPACTED) && random.nextInt(5) == 0;
        var payload = new byte[random.nextInt(100) == 0 ? LARGE_BYTES : random.nextInt(1, 600)];
        random.nextBytes(payload);
        var keyBytes = key.getBytes(StandardCharsets.UTF_8);
        var record = new ProducerRecord<>(topic, index, keyBytes, isTombstone ? null : payload);
        record.headers().add("serial", serial);
        var value = History.valueOf(serial, record.key(), record.value());

        history.record("Send", "client", context.name(), "partition", topic + "-" + index, "key", key, "value", value,
                "tombstone", isTombstone, "transaction", transaction, "source", source);
        producer.send(record, (stored, error) -> {
            if (error == null) {
                history.record("Ack", "value", value, "offset", stored.offset());
            } else if (transaction == null) {
                history.record("Crash", "who", context.name(), "cause", "gave up " + value + ": " + error);
            }
        });
    }
}
