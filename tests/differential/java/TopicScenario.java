import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.List;
import java.util.stream.IntStream;
import org.apache.kafka.common.Uuid;

/** Creates, changes, describes and deletes topics. */
final class TopicScenario implements Scenario {
    private static final List<String> SETTINGS = List.of("cleanup.policy=compact", "cleanup.policy=delete",
            "cleanup.policy=delete,compact", "retention.ms=-1", "retention.ms=86400000", "retention.bytes=1000000",
            "segment.bytes=1048576", "segment.ms=600000", "max.message.bytes=5000", "compression.type=lz4",
            "compression.gzip.level=9", "compression.zstd.level=-5", "min.insync.replicas=2", "flush.messages=1",
            "flush.ms=100", "message.timestamp.type=LogAppendTime", "min.cleanable.dirty.ratio=0.25",
            "min.compaction.lag.ms=5000", "max.compaction.lag.ms=1000", "delete.retention.ms=0",
            "unclean.leader.election.enable=true", "segment.jitter.ms=10", "file.delete.delay.ms=0",
            "message.timestamp.after.max.ms=0", "leader.replication.throttled.replicas=0:1",
            "segment.index.bytes=4096", "index.interval.bytes=0", "compression.lz4.level=17", "local.retention.ms=5",
            "remote.copy.lag.bytes=7", "remote.log.copy.disable=true");
    private static final List<String> ODD_SETTINGS = List.of("cleanup.policy=shred", "cleanup.policy=",
            "cleanup.policy=compact, delete", "cleanup.policy=compact,compact", "retention.ms=soon", "retention.ms=-2",
            "retention.ms= 5000000 ", "retention.ms", "retention.bytes=-7", "segment.bytes=1000", "segment.ms=0",
            "segment.bytes=4294967296", "max.message.bytes=-1", "compression.type=LZ4", "compression.gzip.level=0",
            "min.insync.replicas=0", "flush.messages=0", "message.timestamp.type=logappendtime", "no.such.setting=1",
            "min.cleanable.dirty.ratio=1.5", "min.cleanable.dirty.ratio=1", "unclean.leader.election.enable=TRUE",
            "unclean.leader.election.enable=yes", "leader.replication.throttled.replicas=1",
            "segment.index.bytes=3", "compression.lz4.level=18", "preallocate=FALSE");

    private final Context context;
    private final Topics topics;

    TopicScenario(Context context) {
        this.context = context;
        topics = new Topics(context, 4);
    }

    @Override
    public void begin() {
        topics.create(topics.all.get(0), List.of());
    }

    @Override
    public void step() {
        context.oneOf(Context.weigh(5, this::create), Context.weigh(2, this::delete), Context.weigh(2, this::widen),
                Context.weigh(2, this::replaceSettings), Context.weigh(4, this::changeSettings),
                Context.weigh(1, this::reassign), Context.weigh(10, this::describeSettings),
                Context.weigh(6, this::metadata),
                Context.weigh(6, this::describePartitions), Context.weigh(12, this::askTheRest));
    }

    private List<Object> names() {
        return context.stutter(context.some(2, topics.names()).stream()
                .map(name -> context.mostly(name, "", "..", name + "?", name + "x".repeat(250))).toList());
    }

    private List<Tree> settings() {
        return context.stutter(context.many(3, () -> {
            var setting = context.pick(context.chance(12) ? ODD_SETTINGS : SETTINGS).split("=", -1);
            return Tree.of("name", setting[0], "value", setting.length > 1 ? setting[1] : null);
        }));
    }

    private Object replicas() {
        return context.mostly(List.of(1), List.of(), List.of(2), List.of(1, 1), List.of(-1));
    }

    private Tree creation(Object name) {
        var topic = Tree.of("name", name, "configs", context.chance(60) ? settings() : List.of());
        if (context.chance(75)) {
            return topic.with("num_partitions", context.mostly(context.any(-1, 1, 3), 0, -2),
                    "replication_factor", context.mostly(context.any(-1, 1), 0, 2, -2));
        }
        var assignments = IntStream.range(0, 1 + context.below(3))
                .mapToObj(index ->
                        Tree.of("partition_index", context.mostly(index, index + 1), "broker_ids", replicas()));
        return topic.with("num_partitions", context.mostly(-1, 1), "replication_factor", context.mostly(-1, 1),
                "assignments", assignments.toList());
    }

    private void create() {
        var wanted = names().stream().map(this::creation).toList();
        var validates = context.chance(25);
        context.ask(CREATE_TOPICS,
                Tree.of("topics", wanted, "timeout_ms", Topics.TIMEOUT_MS, "validate_only", validates));
        topics.refresh();
    }

    private void delete() {
        var names = names();
        var wanted = names.stream().map(name -> {
            var topic = topics.find(name);
            return topic == null || context.chance(50)
                    ? Tree.of("name", context.mostly(name, null), "topic_id", Uuid.ZERO_UUID)
                    : Tree.of("name", context.mostly(null, name), "topic_id", topic.id);
        });
        context.ask(DELETE_TOPICS,
                Tree.of("topic_names", names, "topics", wanted.toList(), "timeout_ms", Topics.TIMEOUT_MS));
        topics.refresh();
    }

    private void widen() {
        var wanted = names().stream().map(name -> {
            int count = (topics.find(name) == null ? 0 : topics.find(name).partitions) + context.below(4) - 1;
            var assignments = context.chance(30) ? context.many(2, () -> Tree.of("broker_ids", replicas())) : null;
            return Tree.of("name", name, "count", count, "assignments", assignments);
        });
        context.ask(CREATE_PARTITIONS, Tree.of(
                "topics", wanted.toList(), "timeout_ms", Topics.TIMEOUT_MS, "validate_only", context.chance(25)));
        topics.refresh();
    }

    /** No request names one twice: Kafka may never answer that. */
    private Tree resource(Object name) {
        return Tree.of("resource_type", 2, "resource_name", name);
    }

    private void replaceSettings() {
        var resources = names().stream().distinct().map(name -> resource(name).with("configs", settings()));
        context.ask(ALTER_CONFIGS, Tree.of("resources", resources.toList(), "validate_only", context.chance(20)));
    }

    private void changeSettings() {
        var resources = names().stream().distinct()
                .map(name -> resource(name).with("configs", settings().stream().map(setting -> {
            var operation = setting.is("name", "cleanup.policy") ? context.below(4) : context.any(0, 0, 1);
            return setting.with("config_operation", context.mostly(operation, 2, context.dares() ? 9 : 3));
        }).toList()));
        context.ask(INCREMENTAL_ALTER_CONFIGS,
                Tree.of("resources", resources.toList(), "validate_only", context.chance(20)));
    }

    private void describeSettings() {
        var resources = names().stream().distinct().map(name -> resource(name).with("configuration_keys",
                context.chance(50)
                ? null : context.mostly(settings().stream().map(it -> it.get("name")).toList(), List.of())));
        context.ask(DESCRIBE_CONFIGS, Tree.of("resources", resources.toList(), "include_synonyms", context.chance(50)));
    }

    private void metadata() {
        int version = context.version(METADATA);
        var byId = version >= 10 && context.chance(30);
        var wanted = byId
                ? context.some(2, topics.all).stream().map(topic -> Tree.of("topic_id", topic.id)).toList()
                : names().stream().map(name -> Tree.of("name", name, "topic_id", Uuid.ZERO_UUID)).toList();
        context.pair.ask(METADATA, version, Tree.of("topics", context.chance(80) ? wanted
                : context.any(null, List.of()),
                "allow_auto_topic_creation", context.chance(15), "include_topic_authorized_operations",
                context.chance(30),
                "include_cluster_authorized_operations", context.chance(30)));
        topics.refresh();
    }

    private void describePartitions() {
        var names = names().stream().distinct().toList();
        var cursor = Tree.of("topic_name", context.mostly(context.pick(names), context.pick(topics.names())),
                "partition_index", context.mostly(context.below(3), -1));
        context.ask(DESCRIBE_TOPIC_PARTITIONS, Tree.of("topics", names.stream().map(it -> Tree.of("name", it)).toList(),
                "response_partition_limit", context.mostly(context.any(1, 2, 3, 2000), 0, -1),
                "cursor", context.chance(40) ? cursor : null));
    }

    private void reassign() {
        var wanted = Topics.nest(topics.some(2), "name", "partitions",
                it -> Tree.of("partition_index", it.index(), "replicas", context.chance(30) ? null : replicas()));
        context.ask(ALTER_PARTITION_REASSIGNMENTS, Tree.of("topics", wanted, "timeout_ms", Topics.TIMEOUT_MS,
                "allow_replication_factor_change", context.chance(50)));
    }

    private void askTheRest() {
        var partitions = Topics.nest(topics.some(3), "topic", "partitions", Topics.Partition::index);
        switch (context.below(5)) {
            case 0 -> context.ask(ELECT_LEADERS, Tree.of("election_type", context.below(2),
                    "topic_partitions", context.mostly(partitions, null), "timeout_ms", Topics.TIMEOUT_MS));
            case 1 -> context.ask(DESCRIBE_LOG_DIRS, Tree.of("topics", partitions));
            case 2 -> context.ask(LIST_PARTITION_REASSIGNMENTS, Tree.of("timeout_ms", Topics.TIMEOUT_MS, "topics",
                    context.any(null,
                            Topics.nest(topics.some(3), "name", "partition_indexes", Topics.Partition::index))));
            case 3 -> context.ask(DESCRIBE_CLUSTER, Tree.of("include_cluster_authorized_operations", context.chance(50),
                    "endpoint_type", context.mostly(1, 2, 3), "include_fenced_brokers", context.chance(50)));
            default -> context.ask(FIND_COORDINATOR, Tree.of("key", context.mostly("a", ""),
                    "key_type", context.mostly(context.below(2), 9),
                    "coordinator_keys", context.some(3, List.of("a", "b", ""))));
        }
    }

    @Override
    public void cleanUp() {
        topics.cleanUp();
    }
}
