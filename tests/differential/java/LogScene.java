import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.List;

/** Plain and idempotent writes, and reads, on topics whose settings change. */
final class LogScene implements Scene {
    private final Stage stage;
    private final Topics topics;
    private final Readers readers;
    private final Writers writers;
    private final List<Writers.Producer> producers = List.of(new Writers.Producer(), new Writers.Producer());

    LogScene(Stage stage) {
        this.stage = stage;
        topics = new Topics(stage, 3);
        readers = new Readers(stage, topics);
        writers = new Writers(stage, topics, readers);
    }

    @Override
    public void begin() {
        for (var topic : topics.all.subList(0, 2)) {
            topics.create(topic, stage.chance(50) ? List.of(setting(topic)) : List.of());
        }
        producers.forEach(this::start);
    }

    @Override
    public void step() {
        stage.oneOf(Stage.weigh(40, readers::step), Stage.weigh(16, this::writePlain),
                Stage.weigh(8, this::writeFlawed), Stage.weigh(28, this::writeIdempotently),
                Stage.weigh(1, () -> start(stage.pick(producers))), Stage.weigh(1, this::raiseEpoch),
                Stage.weigh(2, this::changeSetting), Stage.weigh(1, topics::change),
                Stage.weigh(stage.chance(20) ? 1 : 0, this::outgrowSegment));
    }

    private Tree setting(Topics.Topic topic) {
        var setting = stage.pick(List.of("cleanup.policy=compact", "cleanup.policy=delete",
                "cleanup.policy=compact,delete", "max.message.bytes=2000", "max.message.bytes=100000",
                "message.timestamp.type=LogAppendTime", "message.timestamp.type=CreateTime",
                "message.timestamp.before.max.ms=36000000", "message.timestamp.after.max.ms=360000000",
                "min.insync.replicas=2", "flush.messages=1",
                "compression.type=" + stage.any("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd")))
                        .split("=");
        topic.hasSettings = true;
        topic.repacked |= setting[0].equals("compression.type");
        return Tree.of("name", setting[0], "value", setting[1]);
    }

    private void changeSetting() {
        var topic = stage.pick(topics.all);
        var resource = Tree.of("resource_type", 2, "resource_name", topic.name, "configs", List.of(setting(topic)));
        stage.ask(INCREMENTAL_ALTER_CONFIGS, Tree.of("resources", List.of(resource)));
    }

    private void start(Writers.Producer producer) {
        var reply = stage.ask(INIT_PRODUCER_ID,
                Tree.of("producer_id", producer.id, "producer_epoch", producer.epoch, "transaction_timeout_ms", -1));
        producer.become(reply.number("producer_id"), reply.number("producer_epoch"));
    }

    private void raiseEpoch() {
        var producer = stage.pick(producers);
        producer.become(producer.id, producer.epoch + 1);
    }

    private void writePlain() {
        var request = Tree.of("acks", stage.mostly(stage.any(-1, 1), 0, 0, 2));
        writers.send(stage.version(PRODUCE), request, new Writers.Producer(), topics.some(3), it -> writers.plain());
    }

    private void writeFlawed() {
        var partitions = topics.some(1);
        var flaw = stage.pick(List.of(Batches.Flaw.values()));
        var batch = writers.plain();
        // Kafka believes that flag for as long as it checks and repacks the records.
        var isPlain = !partitions.get(0).topic().hasSettings
                && batch.all("records").stream().allMatch(record -> record.number("timestamp") >= 0);
        var parts = flaw == Batches.Flaw.OFFSET_DELTAS && !stage.dares()
                || flaw == Batches.Flaw.LOG_APPEND_TIME && !isPlain;
        writers.send(stage.version(PRODUCE), Tree.of("acks", -1), new Writers.Producer(), partitions,
                it -> batch.with("flaw", parts ? null : flaw));
    }

    private void outgrowSegment() {
        var partitions = topics.some(1);
        var resource = Tree.of("resource_type", 2, "resource_name", partitions.get(0).topic().name, "configs", List.of(
                Tree.of("name", "segment.bytes", "value", "1048576"),
                Tree.of("name", "max.message.bytes", "value", "2000000"),
                Tree.of("name", "compression.type", "value", "producer")));
        stage.ask(INCREMENTAL_ALTER_CONFIGS, Tree.of("resources", List.of(resource)));
        var record = Tree.of("key", "k", "value", "v", "padding", 1 << 20, "timestamp", Writers.time(stage));
        var batch = writers.plain().with("codec", "none", "records", List.of(record));
        writers.send(stage.version(PRODUCE), Tree.of("acks", -1), new Writers.Producer(), partitions, it -> batch);
    }

    private void writeIdempotently() {
        var producer = stage.pick(producers);
        writers.send(stage.version(PRODUCE), Tree.of("acks", -1), producer, topics.some(3),
                partition -> writers.mostlyNext(producer, partition));
    }

    @Override
    public void tidy() {
        topics.tidy();
    }
}
