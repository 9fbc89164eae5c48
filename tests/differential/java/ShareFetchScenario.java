import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.List;
import java.util.stream.IntStream;

/** Three share sessions compete for one partition's records. One member keeps the group alive, and fetches nothing. */
final class ShareFetchScenario implements Scenario {
    /** Kafka loads a share-partition during the first fetch, which must wait for that. */
    private static final int LOADING_MS = 1000;

    private final Context context;
    private final Topics topics;
    private final Writers writers;
    private final String group;
    private Topics.Partition partition;
    private List<ShareSession> sessions = List.of();

    ShareFetchScenario(Context context) {
        this.context = context;
        topics = new Topics(context, 1);
        writers = new Writers(context, topics, new Readers(context, topics));
        group = context.prefix + "g";
    }

    @Override
    public void begin() {
        topics.create(topics.all.get(0), List.of());
        partition = new Topics.Partition(topics.all.get(0), 0);
        var settings = List.of(
                Tree.of("name", "share.auto.offset.reset", "value", context.any("earliest", "earliest", "latest")),
                Tree.of("name", "share.delivery.count.limit", "value", context.any("2", "5", "10")),
                Tree.of("name", "share.renew.acknowledge.enable", "value", String.valueOf(context.chance(80))));
        context.ask(INCREMENTAL_ALTER_CONFIGS, Tree.of("resources", List.of(Tree.of(
                "resource_type", ShareGroupScenario.GROUP_RESOURCE, "resource_name", group, "configs", settings))));
        var progress = new ShareSession.Progress();
        sessions = IntStream.range(0, 3)
                .mapToObj(it -> new ShareSession(context, group, it, partition, progress)).toList();
        write();
        if (context.chance(30)) {
            reset();
        }
        context.ask(SHARE_GROUP_HEARTBEAT,
                Tree.of("group_id", group, "member_id", "member", "subscribed_topic_names", topics.names()));
        sessions.get(0).fetch(LOADING_MS);
    }

    @Override
    public void step() {
        context.oneOf(Context.weigh(75, context.pick(sessions)::step), Context.weigh(18, this::write),
                Context.weigh(7, this::describeOffsets));
    }

    private void write() {
        writers.send(context.version(PRODUCE, 7, Short.MAX_VALUE), Tree.of("acks", -1), new Writers.Producer(),
                List.of(partition), it -> writers.plain());
    }

    private void describeOffsets() {
        var named = Topics.nest(List.of(partition), "topic_name", "partitions", Topics.Partition::index);
        context.ask(DESCRIBE_SHARE_GROUP_OFFSETS,
                Tree.of("note_end", end(), "groups", List.of(Tree.of("group_id", group, "topics", named))));
    }

    private long end() {
        var latest = Topics.nest(List.of(partition), "name", "partitions",
                it -> Tree.of("partition_index", it.index(), "timestamp", -1));
        return context.pair.ask(LIST_OFFSETS, 1, Tree.of("replica_id", -1, "topics", latest))
                .all("topics", "partitions").get(0).number("offset");
    }

    /** Only before the first fetch: Kafka's leader ignores a reset until the group's connections have closed. */
    private void reset() {
        var starts = Topics.nest(List.of(partition), "topic_name", "partitions",
                it -> Tree.of("partition_index", it.index(), "start_offset", context.below(end() + 1)));
        context.ask(ALTER_SHARE_GROUP_OFFSETS, Tree.of("group_id", group, "topics", starts));
        describeOffsets();
    }

    @Override
    public void cleanUp() {
        sessions.forEach(ShareSession::cleanUp);
        topics.cleanUp();
    }
}
