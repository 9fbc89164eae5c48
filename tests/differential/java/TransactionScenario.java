import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.kafka.common.protocol.ApiKeys;

/** Transactions of versions 1 and 2, among plain writes and reads. */
final class TransactionScenario implements Scenario {
    private static final int TIMEOUT_MS = 900_000;

    private final class Transactor {
        final String name;
        final Writers.Producer producer = new Writers.Producer();
        final List<Topics.Partition> added = new ArrayList<>();
        boolean usesVersion2;

        Transactor(String name) {
            this.name = name;
            producer.open = new HashSet<>();
        }

        /** A version of its own protocol. {@code second} is the first one of transaction version 2. */
        int version(ApiKeys api, int second) {
            return usesVersion2 ? context.version(api, second, Short.MAX_VALUE) : context.version(api, 0, second - 1);
        }

        Tree request() {
            return Tree.of("transactional_id", context.chance(2) ? context.any("", name + "-none") : name,
                    "producer_id", context.chance(2) ? 1L << 40 : producer.id,
                    "producer_epoch", producer.someEpoch(context));
        }
    }

    private final Context context;
    private final Topics topics;
    private final Readers readers;
    private final Writers writers;
    private final String group;
    private final Offsets offsets;
    private final List<Transactor> transactors;

    TransactionScenario(Context context) {
        this.context = context;
        topics = new Topics(context, 2);
        readers = new Readers(context, topics);
        writers = new Writers(context, topics, readers);
        group = context.prefix + "g";
        offsets = new Offsets(context, topics, group);
        transactors = IntStream.range(0, 3).mapToObj(number -> new Transactor(context.prefix + "x" + number)).toList();
    }

    @Override
    public void begin() {
        topics.all.forEach(topic -> topics.create(topic, List.of()));
        transactors.forEach(this::restart);
    }

    @Override
    public void step() {
        var it = context.pick(transactors);
        context.oneOf(Context.weigh(25, () -> write(it)), Context.weigh(12, () -> end(it)),
                Context.weigh(2, () -> restart(it)),
                Context.weigh(3, () -> init(it)), Context.weigh(7, () -> commitOffsets(it)),
                Context.weigh(2, () -> addAsBroker(it)), Context.weigh(25, readers::step),
                Context.weigh(3, this::writePlain),
                Context.weigh(7, () -> offsets.fetch(Offsets.Sender.NOBODY)),
                Context.weigh(2, () -> offsets.commit(Offsets.Sender.NOBODY)), Context.weigh(1, offsets::delete),
                Context.weigh(5, this::describe), Context.weigh(3, this::list),
                Context.weigh(1, () -> abortAsOperator(it)));
    }

    private void restart(Transactor it) {
        it.usesVersion2 = context.chance(50);
        follow(it, context.ask(INIT_PRODUCER_ID, Tree.of("transactional_id", it.name, "producer_id", -1,
                "producer_epoch", -1, "transaction_timeout_ms", TIMEOUT_MS - context.below(3))));
    }

    /** Under a wrong epoch Kafka aborts an open transaction before it refuses, and no answer would show that. */
    private void init(Transactor it) {
        var request = it.request().with("transaction_timeout_ms", context.mostly(TIMEOUT_MS, 0, -1, TIMEOUT_MS + 1));
        var described = context.ask(DESCRIBE_TRANSACTIONS, Tree.of("transactional_ids", List.of(it.name)));
        if (described.all("transaction_states").get(0).is("transaction_state", "Ongoing")) {
            request = request.with("producer_epoch", it.producer.epoch);
        }
        var reply = context.pair.ask(INIT_PRODUCER_ID, context.version(INIT_PRODUCER_ID, 3, Short.MAX_VALUE), request);
        if (request.is("transactional_id", it.name)) {
            follow(it, reply);
        }
    }

    private void follow(Transactor it, Tree reply) {
        if (reply.succeeded()) {
            it.added.clear();
            it.producer.open.clear();
            if (reply.has("producer_id")) {
                it.producer.become(reply.number("producer_id"), reply.number("producer_epoch"));
            }
        }
    }

    private void write(Transactor it) {
        var partitions = topics.some(2);
        if (!it.usesVersion2 && !it.added.containsAll(partitions) && context.chance(90)) {
            var sender = it.request();
            context.pair.ask(ADD_PARTITIONS_TO_TXN, context.version(ADD_PARTITIONS_TO_TXN, 0, 3), Tree.of(
                    "v3_and_below_transactional_id", sender.get("transactional_id"),
                    "v3_and_below_producer_id", sender.get("producer_id"),
                    "v3_and_below_producer_epoch", sender.get("producer_epoch"),
                    "v3_and_below_topics", Topics.nest(partitions, "name", "partitions", Topics.Partition::index)));
            it.added.addAll(partitions);
        }
        var request = Tree.of("acks", -1,
                "transactional_id", context.chance(2) ? context.any(null, it.name + "-none") : it.name);
        // One request is for one epoch, as Kafka checks all its batches by one of them.
        var epoch = it.producer.someEpoch(context);
        var transactional = !context.chance(2);
        writers.send(it.version(PRODUCE, 12), request, it.producer, partitions, partition -> {
            var batch = epoch.equals(it.producer.epoch)
                    ? writers.mostlyNext(it.producer, partition) : writers.next(it.producer, partition);
            // Only an open transaction refuses a batch that is not transactional.
            var isOpen = it.producer.open.contains(partition) && epoch.equals(it.producer.epoch);
            return batch.with("producer_epoch", epoch, "transactional", transactional || !isOpen);
        });
    }

    private void writePlain() {
        writers.send(context.version(PRODUCE), Tree.of("acks", -1), new Writers.Producer(), topics.some(2),
                partition -> writers.plain());
    }

    private void addAsBroker(Transactor it) {
        var transaction = it.request().with("verify_only", context.chance(70),
                "topics", Topics.nest(topics.some(2), "name", "partitions", Topics.Partition::index));
        context.pair.ask(ADD_PARTITIONS_TO_TXN, context.version(ADD_PARTITIONS_TO_TXN, 4, Short.MAX_VALUE),
                Tree.of("transactions", List.of(transaction)));
    }

    private void commitOffsets(Transactor it) {
        if (!it.usesVersion2 && context.chance(90)) {
            context.ask(ADD_OFFSETS_TO_TXN, it.request().with("group_id", group));
        }
        var sender = context.chance(94) ? Offsets.Sender.NOBODY
                : new Offsets.Sender("stranger", null, context.any(-1, 1));
        var request = offsets.commitOf(sender);
        request.fields().putAll(it.request().fields());
        context.pair.ask(TXN_OFFSET_COMMIT, it.version(TXN_OFFSET_COMMIT, 5), request);
    }

    private void end(Transactor it) {
        var request = it.request();
        int version = it.version(END_TXN, 5);
        for (int attempts = context.chance(20) ? 2 : 1; attempts > 0; attempts--) {
            var isBehind = request.is("producer_epoch", it.producer.epoch - 1);
            follow(it, context.pair.ask(END_TXN, version,
                    request.with("committed", context.chance(55), "note_is_behind", isBehind)));
        }
    }

    /** Never under a later epoch than the coordinator's, after which Kafka cannot complete the transaction. */
    private void abortAsOperator(Transactor it) {
        var epoch = context.mostly(it.producer.epoch, Math.max(it.producer.epoch - 1, 0));
        var marker = Tree.of("producer_id", it.producer.id, "producer_epoch", epoch,
                "transaction_result", false, "coordinator_epoch", context.mostly(0, -1),
                "topics", Topics.nest(topics.some(2), "name", "partition_indexes", Topics.Partition::index));
        context.ask(WRITE_TXN_MARKERS, Tree.of("markers", List.of(marker)));
        it.producer.open.clear();
    }

    private void describe() {
        var names = context.some(2, transactors).stream().map(it -> context.mostly(it.name, "", it.name + "-unknown"));
        context.ask(DESCRIBE_TRANSACTIONS, Tree.of("transactional_ids", names.distinct().toList()));
    }

    private void list() {
        var states = List.of("Ongoing", "Empty", "CompleteCommit", "CompleteAbort", "Dead", "ongoing");
        var producers = context.some(2, transactors).stream().map(it -> it.producer.id).toList();
        context.ask(LIST_TRANSACTIONS, Tree.of("state_filters", context.chance(50) ? List.of()
                : context.some(3, states),
                "producer_id_filters", context.chance(60) ? List.of() : producers,
                "duration_filter", context.mostly(-1, 86_400_000),
                "transactional_id_pattern", context.chance(60) ? null : context.any(".*x[01]", "x1", "", "(")));
    }

    @Override
    public void cleanUp() {
        topics.cleanUp();
    }
}
