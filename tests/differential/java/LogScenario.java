import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.List;

/** Plain and idempotent writes, and reads, on topics whose settings change. */
final class LogScenario implements Scenario {
    private final Context context;
    private final Topics topics;
    private final Readers readers;
    private final Writers writers;
    private final List<Writers.Producer> producers = List.of(new Writers.Producer(), new Writers.Producer());

    LogScenario(Context context) {
        this.context = context;
        topics = new Topics(context, 3);
        readers = new Readers(context, topics);
        writers = new Writers(context, topics, readers);
    }

    @Override
    public void begin() {
        for (var topic : topics.all.subList(0, 2)) {
            topics.create(topic, context.chance(50) ? List.of(setting(topic)) : List.of());
        }
        producers.forEach(this::start);
    }

    @Override
    public void step() {
        context.oneOf(Context.weigh(40, readers::step), Context.weigh(16, this::writePlain),
                Context.weigh(8, this::writeMalformed), Context.weigh(28, this::writeIdempotently),
                Context.weigh(1, () -> start(context.pick(producers))), Context.weigh(1, this::raiseEpoch),
                Context.weigh(2, this::changeSetting), Context.weigh(1, topics::change),
                Context.weigh(context.chance(20) ? 1 : 0, this::outgrowSegment));
    }

    private Tree setting(Topics.Topic topic) {
        var setting = context.pick(List.of("cleanup.policy=compact", "cleanup.policy=delete",
                "cleanup.policy=compact,delete", "max.message.bytes=2000", "max.message.bytes=100000",
                "message.timestamp.type=LogAppendTime", "message.timestamp.type=CreateTime",
                "message.timestamp.before.max.ms=36000000", "message.timestamp.after.max.ms=360000000",
                "min.insync.replicas=2", "flush.messages=1",
                "compression.type=" + context.any("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd")))
                        .split("=");
        topic.hasSettings = true;
        topic.repacked |= setting[0].equals("compression.type");
        return Tree.of("name", setting[0], "value", setting[1]);
    }

    private void changeSetting() {
        var topic = context.pick(topics.all);
        var resource = Tree.of("resource_type", 2, "resource_name", topic.name, "configs", List.of(setting(topic)));
        context.ask(INCREMENTAL_ALTER_CONFIGS, Tree.of("resources", List.of(resource)));
    }

    private void start(Writers.Producer producer) {
        var reply = context.ask(INIT_PRODUCER_ID,
                Tree.of("producer_id", producer.id, "producer_epoch", producer.epoch, "transaction_timeout_ms", -1));
        producer.become(reply.number("producer_id"), reply.number("producer_epoch"));
    }

    private void raiseEpoch() {
        var producer = context.pick(producers);
        producer.become(producer.id, producer.epoch + 1);
    }

    private void writePlain() {
        var request = Tree.of("acks", context.mostly(context.any(-1, 1), 0, 0, 2));
        writers.send(context.version(PRODUCE), request, new Writers.Producer(), topics.some(3), it -> writers.plain());
    }

    private void writeMalformed() {
        var partitions = topics.some(1);
        var defect = context.pick(List.of(Batches.Defect.values()));
        var batch = writers.plain();
        // Kafka believes that flag for as long as it checks and repacks the records.
        var isPlain = !partitions.get(0).topic().hasSettings
                && batch.all("records").stream().allMatch(record -> record.number("timestamp") >= 0);
        var parts = defect == Batches.Defect.OFFSET_DELTAS && !context.dares()
                || defect == Batches.Defect.LOG_APPEND_TIME && !isPlain;
        writers.send(context.version(PRODUCE), Tree.of("acks", -1), new Writers.Producer(), partitions,
                it -> batch.with("defect", parts ? null : defect));
    }

    private void outgrowSegment() {
        var partitions = topics.some(1);
        var resource = Tree.of("resource_type", 2, "resource_name", partitions.get(0).topic().name, "configs", List.of(
                Tree.of("name", "segment.bytes", "value", "1048576"),
                Tree.of("name", "max.message.bytes", "value", "2000000"),
                Tree.of("name", "compression.type", "value", "producer")));
        context.ask(INCREMENTAL_ALTER_CONFIGS, Tree.of("resources", List.of(resource)));
        var record = Tree.of("key", "k", "value", "v", "padding", 1 << 20, "timestamp", Writers.time(context));
        var batch = writers.plain().with("codec", "none", "records", List.of(record));
        writers.send(context.version(PRODUCE), Tree.of("acks", -1), new Writers.Producer(), partitions, it -> batch);
    }

    private void writeIdempotently() {
        var producer = context.pick(producers);
        writers.send(context.version(PRODUCE), Tree.of("acks", -1), producer, topics.some(3),
                partition -> writers.mostlyNext(producer, partition));
    }

    @Override
    public void cleanUp() {
        topics.cleanUp();
    }
}
