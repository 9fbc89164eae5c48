import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CloseOptions;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;

/** Copies records to the output topic exactly once, in version 2 transactions that also carry other records. */
final class Transactor implements ConsumerRebalanceListener {
    private static final int INPUTS_MAX = 200;

    private final ClientContext context;
    private final Writer writer;
    /** For each partition, the offsets that have been polled and not committed. */
    private final Map<TopicPartition, List<Long>> inputs = new HashMap<>();

    private KafkaProducer<byte[], byte[]> producer;
    private KafkaConsumer<byte[], byte[]> consumer;
    private String session;
    private int serials;

    Transactor(ClientContext context) {
        this.context = context;
        writer = new Writer(context);
    }

    void run() throws InterruptedException {
        startSession();
        join();
        while (context.goesOnAfter(50)) {
            attempt(this::poll);
            var membership = consumer.groupMetadata();
            var transaction = context.name() + "/t" + serials++;
            context.history().record(
                    "Begin", "client", context.name(), "transaction", transaction, "session", session, "protocol", 2);
            var isFilled = attempt(() -> fill(transaction, membership));
            var choice = context.random().nextInt(100);
            if (!isFilled || choice < 20) {
                abort(transaction);
            } else if (choice < 23) {
                haunt(transaction);
            } else {
                commit(transaction);
            }
        }
        consumer.close();
        producer.close();
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        inputs.keySet().removeAll(partitions);
    }

    private void startSession() throws InterruptedException {
        while (true) {
            producer = context.producer(Map.of(
                    "transactional.id", context.name(),
                    "transaction.timeout.ms", 8000,
                    "delivery.timeout.ms", 8000,
                    "max.block.ms", 10_000));
            session = context.name() + "/s" + serials++;
            if (attempt(producer::initTransactions)) {
                return;
            }
            producer.close(Duration.ZERO);
            Thread.sleep(100);
        }
    }

    private void join() {
        inputs.clear();
        consumer = context.consumer(INPUTS_MAX);
        consumer.subscribe(List.of(ClientContext.PLAIN), this);
    }

    /** Inputs that were not committed are kept for the next transaction, unless their partition is revoked. */
    private void poll() {
        for (var record : consumer.poll(Duration.ofMillis(20))) {
            var partition = new TopicPartition(record.topic(), record.partition());
            inputs.computeIfAbsent(partition, it -> new ArrayList<>()).add(record.offset());
        }
    }

    private void fill(String transaction, ConsumerGroupMetadata membership) {
        producer.beginTransaction();
        for (var topic : List.of(ClientContext.OUTPUT, ClientContext.COMPACTED, ClientContext.OUTPUT)) {
            writer.send(producer, topic, transaction, null);
        }
        var ends = new HashMap<TopicPartition, OffsetAndMetadata>();
        inputs.forEach((partition, offsets) -> {
            offsets.forEach(offset -> writer.send(producer, ClientContext.OUTPUT, transaction,
                    partition + "@" + offset));
            ends.put(partition, new OffsetAndMetadata(offsets.get(offsets.size() - 1) + 1));
        });
        producer.sendOffsetsToTransaction(ends, membership);
        // An abort would otherwise drop the records before they are sent.
        producer.flush();
    }

    private void commit(String transaction) throws InterruptedException {
        if (end(transaction, "commit", producer::commitTransaction)) {
            inputs.clear();
            return;
        }
        // Only the group's offsets can tell now whether the inputs were copied.
        producer.close(Duration.ZERO);
        startSession();
        attempt(() -> consumer.close(CloseOptions.timeout(Duration.ofSeconds(2))));
        join();
    }

    private void abort(String transaction) throws InterruptedException {
        if (!end(transaction, "abort", producer::abortTransaction)) {
            producer.close(Duration.ZERO);
            startSession();
        }
    }

    private void haunt(String transaction) throws InterruptedException {
        var zombie = producer;
        startSession();
        end(transaction, "zombie", zombie::commitTransaction);
        zombie.close(Duration.ZERO);
    }

    private boolean end(String transaction, String intent, Runnable call) {
        context.history().record("End", "transaction", transaction, "intent", intent);
        var hasEnded = attempt(call);
        if (hasEnded) {
            context.history().record("Ended", "transaction", transaction);
        }
        return hasEnded;
    }

    /** A producer whose last call has timed out refuses any other with an IllegalStateException. */
    private boolean attempt(Runnable call) {
        try {
            call.run();
            return true;
        } catch (KafkaException | IllegalStateException error) {
            context.note(error);
            return false;
        }
    }
}
