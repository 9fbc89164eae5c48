import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;

/** Makes batches, and sends them. */
final class Writers {
    private static final long HOUR_MS = 3_600_000;
    /** Records' times lie just after this: recent enough for no retention, and never the broker's clock. */
    private static final long EARLIER = (System.currentTimeMillis() / HOUR_MS - 2) * HOUR_MS;

    /** An idempotent or transactional producer, with what the partitions have taken from it under its epoch. */
    static final class Producer {
        long id = -1;
        long epoch = -1;
        /** Where its transaction has begun. Null for a producer that has none. */
        Set<Topics.Partition> open;
        private final Map<Topics.Partition, List<Tree>> stored = new HashMap<>();

        void become(long id, long epoch) {
            if (id != this.id || epoch != this.epoch) {
                stored.clear();
            }
            this.id = id;
            this.epoch = epoch;
        }

        /** Mostly its own. Never -1, under which Kafka checks no sequence. */
        Object someEpoch(Context context) {
            return context.mostly(epoch, Math.abs(epoch - 1), epoch + 1);
        }

        private List<Tree> storedIn(Topics.Partition partition) {
            return stored.computeIfAbsent(partition, unused -> new ArrayList<>());
        }
    }

    private final Context context;
    private final Topics topics;
    private final Readers readers;
    private int values;
    /** Requests since one was refused for an unknown partition. The scenario before may have ended with that. */
    private int sinceRejection;

    Writers(Context context, Topics topics, Readers readers) {
        this.context = context;
        this.topics = topics;
        this.readers = readers;
    }

    static long time(Context context) {
        return EARLIER + 10L * context.below(50);
    }

    Tree plain() {
        var records = context.many(4, () -> Tree.of("key", context.chance(3) ? null : "k" + context.below(5),
                "value", context.mostly("v" + values++, null, ""), "padding", context.chance(3) ? 3000
                : context.below(60),
                "timestamp", context.chance(2)
                ? context.any(-1, EARLIER - 24 * HOUR_MS, EARLIER + 24 * HOUR_MS) : time(context),
                "headers", context.chance(20) ? List.of("a", "b", "a") : List.of()));
        return Tree.of("codec", context.chance(50) ? "none" : context.pick(Batches.CODECS), "producer_id", -1,
                "producer_epoch", -1, "sequence", -1, "records", records);
    }

    /** The batch that the producer should send next. */
    Tree next(Producer producer, Topics.Partition partition) {
        var stored = producer.storedIn(partition);
        var nearsWrap = !readers.mayBeUnused(partition) && producer.open == null && context.chance(10);
        long sequence = nearsWrap ? Integer.MAX_VALUE - context.below(4) : 0;
        if (!stored.isEmpty()) {
            var last = stored.get(stored.size() - 1);
            sequence = (last.number("sequence") + last.all("records").size()) & Integer.MAX_VALUE;
        }
        return plain().with("producer_id", producer.id, "producer_epoch", producer.epoch, "sequence", sequence);
    }

    /** Usually the next batch. Otherwise a retry, or one with a wrong sequence or epoch. */
    Tree mostlyNext(Producer producer, Topics.Partition partition) {
        var batch = next(producer, partition);
        // Kafka refuses the first batch of a transaction permanently once one with a lower sequence has come.
        var opens = producer.open != null && !producer.open.contains(partition);
        if (opens || readers.mayBeUnused(partition) && !context.dares()) {
            return batch;
        }
        var stored = producer.storedIn(partition);
        if (!stored.isEmpty() && context.chance(15)) {
            return stored.get(stored.size() - 1 - context.below(Math.min(stored.size(), 7)));
        }
        long sequence = batch.number("sequence");
        return batch.with("producer_epoch", producer.someEpoch(context),
                "sequence", context.mostly(sequence, (sequence + 1) & Integer.MAX_VALUE, sequence - 1, 0, -1));
    }

    /** {@code request} has the fields beside the batches. */
    void send(int version, Tree request, Producer producer, List<Topics.Partition> partitions,
            Function<Topics.Partition, Tree> batchFor) {
        var batches = new HashMap<Topics.Partition, Tree>();
        var data = topics.nestWithIds(partitions, "name", "partition_data",
                partition ->
                Tree.of("index", partition.index(), "records", batches.computeIfAbsent(partition, batchFor)));
        var reply = context.pair.ask(PRODUCE, version, request.with("timeout_ms", Topics.TIMEOUT_MS, "topic_data", data,
                "note_since_rejection", ++sinceRejection));
        if (KnownDifferences.hasRejection(reply)) {
            sinceRejection = 0;
        }
        for (var topic : reply.all("responses")) {
            for (var answer : topic.all("partition_responses")) {
                var partition = new Topics.Partition(topics.of(topic), answer.number("index"));
                var batch = batches.get(partition);
                if (answer.succeeded() && !producer.storedIn(partition).contains(batch)) {
                    if (batch.is("transactional", true)) {
                        producer.open.add(partition);
                    }
                    readers.noteEnd(partition, answer.number("base_offset") + batch.all("records").size());
                    producer.storedIn(partition).add(batch);
                }
            }
        }
    }
}
