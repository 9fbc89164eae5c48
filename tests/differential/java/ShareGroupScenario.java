import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.List;

/**
 * A share group's members, settings and offsets, and the requests of other group types that name it. No two members
 * subscribe to one topic at a time, so every assignor must give the same result.
 */
final class ShareGroupScenario implements Scenario {
    static final int GROUP_RESOURCE = 32;
    private static final List<String> SETTINGS = List.of(
            "share.auto.offset.reset=earliest,latest,by_duration:PT1H,by_duration:,none",
            "share.isolation.level=read_committed,read_uncommitted,serializable",
            "share.record.lock.duration.ms=15000,600000,14999,600001,soon",
            "share.delivery.count.limit=2,10,1,11",
            "share.partition.max.record.locks=100,4000,99,4001",
            "share.session.timeout.ms=600000,44999,600001",
            "share.heartbeat.interval.ms=5000,15000,4999,15001",
            "share.renew.acknowledge.enable=true,false,maybe",
            "errors.deadletterqueue.copy.record.enable=true,false",
            "errors.deadletterqueue.topic.name=dlq.jobs,__jobs");

    private final class Member {
        final String client;
        String id = "";
        long epoch;
        int lives;

        Member(String client) {
            this.client = client;
        }

        void step() {
            var request = Tree.of("note_client", client, "group_id", group, "member_id", id, "member_epoch", epoch);
            if (epoch <= 0 || context.chance(3)) {
                id = epoch <= 0 ? client + "." + lives++ : id;
                request = request.with("member_id", id, "member_epoch", 0, "rack_id", context.any(null, "r1"),
                        "subscribed_topic_names", freeTopics());
            } else if (context.chance(35)) {
                request = request.with("member_epoch", -1);
            } else if (context.chance(30)) {
                request = request.with("subscribed_topic_names", freeTopics());
            }
            var reply = context.ask(SHARE_GROUP_HEARTBEAT, context.chance(15) ? spoil(request) : request);
            epoch = reply.succeeded() ? reply.number("member_epoch") : epoch;
        }

        Tree spoil(Tree request) {
            return switch (context.below(5)) {
                case 0 -> request.with("group_id", context.any("", " ", consumerGroup));
                case 1 -> request.with("member_id", request.is("member_epoch", 0) ? "" : context.any("", "stranger"));
                case 2 -> request.with("member_epoch", context.any(1_000_000, -2));
                case 3 -> request.with("rack_id", context.any("", "r2"));
                default -> request.with("subscribed_topic_names", context.any(null, List.of()));
            };
        }

        List<String> freeTopics() {
            var free = new ArrayList<>(topics.names());
            var described = context.ask(SHARE_GROUP_DESCRIBE, Tree.of("group_ids", List.of(group)));
            described.all("groups", "members").stream().filter(member -> !member.is("member_id", id))
                    .forEach(member -> free.removeAll(member.list("subscribed_topic_names")));
            return context.some(2, free);
        }
    }

    private final Context context;
    private final Topics topics;
    private final String group;
    private final String consumerGroup;
    private final List<Member> members = List.of(new Member("s0"), new Member("s1"));

    ShareGroupScenario(Context context) {
        this.context = context;
        topics = new Topics(context, 5);
        group = context.prefix + "g";
        consumerGroup = context.prefix + "consumers";
    }

    @Override
    public void begin() {
        topics.all.subList(0, 4).forEach(topic -> topics.create(topic, List.of()));
        commit(consumerGroup);
    }

    @Override
    public void step() {
        context.oneOf(Context.weigh(35, context.pick(members)::step), Context.weigh(8, this::describe),
                Context.weigh(5, this::list), Context.weigh(3, this::delete), Context.weigh(12, this::askAsConsumer),
                Context.weigh(10, this::describeOffsets), Context.weigh(8, this::alterOffsets),
                Context.weigh(5, this::deleteOffsets), Context.weigh(8, this::changeSetting),
                Context.weigh(1, topics::change));
    }

    private Object groupId() {
        return context.mostly(group, consumerGroup, "");
    }

    private List<Object> groupIds() {
        return context.chance(70) ? List.of(group)
                : context.some(3, List.of(group, consumerGroup, group + "-none", ""));
    }

    private void describe() {
        context.ask(SHARE_GROUP_DESCRIBE,
                Tree.of("group_ids", groupIds(), "include_authorized_operations", context.chance(30)));
    }

    private void list() {
        var states = context.chance(60) ? List.of() : context.some(2, List.of("Stable", "empty", "Dead"));
        var types = context.chance(50) ? List.of() : context.some(2, List.of("Share", "share", "classic"));
        context.ask(LIST_GROUPS, Tree.of("states_filter", states, "types_filter", types));
    }

    private void delete() {
        context.ask(DELETE_GROUPS, Tree.of("groups_names", List.of(group)));
    }

    /** In a topic that is never deleted, so that the group keeps its offset. */
    private void commit(String name) {
        var partition = Tree.of("partition_index", 0, "committed_offset", 1, "committed_leader_epoch", -1);
        var topic = Tree.of("name", Broker.PROBE, "partitions", List.of(partition));
        context.pair.ask(OFFSET_COMMIT, context.version(OFFSET_COMMIT, 0, 9), Tree.of("group_id", name,
                "generation_id_or_member_epoch", -1, "retention_time_ms", -1, "topics", List.of(topic)));
    }

    /** Only while the share group exists, or some of these would create a group of their own type under its name. */
    private void askAsConsumer() {
        if (!context.ask(SHARE_GROUP_DESCRIBE, Tree.of("group_ids", List.of(group))).all("groups").get(0).succeeded()) {
            return;
        }
        var named = Tree.of("group_id", group);
        var joining = named.with("rebalance_timeout_ms", 60_000);
        switch (context.below(8)) {
            case 0 -> commit(group);
            case 1 -> context.ask(DESCRIBE_GROUPS, Tree.of("groups", List.of(group)));
            case 2 -> context.ask(CONSUMER_GROUP_DESCRIBE, Tree.of("group_ids", List.of(group)));
            case 3 -> context.pair.ask(OFFSET_FETCH, context.version(OFFSET_FETCH, 2, Short.MAX_VALUE),
                    named.with("groups", List.of(named.with("member_epoch", -1))));
            case 4 -> context.ask(OFFSET_DELETE, named.with("topics",
                    Topics.nest(topics.some(2), "name", "partitions", it -> Tree.of("partition_index", it.index()))));
            case 5 -> context.ask(HEARTBEAT, named.with("member_id", "stranger"));
            case 6 -> context.pair.park(JOIN_GROUP, context.version(JOIN_GROUP), joining.with(
                    "session_timeout_ms", 60_000, "protocol_type", "consumer",
                    "protocols", List.of(Tree.of("name", "range", "metadata", new byte[0]))), reply -> {});
            default -> context.ask(CONSUMER_GROUP_HEARTBEAT, joining.with("member_id", "k",
                    "subscribed_topic_names", topics.names(), "topic_partitions", List.of()));
        }
    }

    /** Kafka takes many seconds to respond if a topic exists and its partition does not. */
    private void describeOffsets() {
        var partitions = topics.some(4).stream()
                .filter(it -> it.index() >= 0 && it.index() < Math.max(1, it.topic().partitions)).toList();
        var named = context.chance(50) ? null
                : Topics.nest(partitions, "topic_name", "partitions", Topics.Partition::index);
        context.ask(DESCRIBE_SHARE_GROUP_OFFSETS,
                Tree.of("groups", groupIds().stream().map(id -> Tree.of("group_id", id, "topics", named)).toList()));
    }

    /** The partitions are empty. */
    private void alterOffsets() {
        var starts = Topics.nest(topics.some(3), "topic_name", "partitions",
                it -> Tree.of("partition_index", it.index(), "start_offset", context.mostly(0, 5, -1)));
        context.ask(ALTER_SHARE_GROUP_OFFSETS, Tree.of("group_id", groupId(), "topics", starts));
    }

    private void deleteOffsets() {
        var named = context.some(2, topics.names()).stream().map(name -> Tree.of("topic_name", name)).toList();
        context.ask(DELETE_SHARE_GROUP_OFFSETS,
                Tree.of("group_id", groupId(), "topics", context.mostly(named, List.of())));
    }

    private void changeSetting() {
        var choice = context.pick(SETTINGS).split("=");
        var setting = Tree.of("name", choice[0], "config_operation", context.chance(80) ? 0 : 1,
                "value", context.pick(List.of(choice[1].split(","))));
        var resource = Tree.of("resource_type", GROUP_RESOURCE, "resource_name", group);
        context.ask(INCREMENTAL_ALTER_CONFIGS,
                Tree.of("resources", List.of(resource.with("configs", List.of(setting)))));
        context.ask(DESCRIBE_CONFIGS,
                Tree.of("resources", List.of(resource.with("configuration_keys", List.of(choice[0])))));
    }

    @Override
    public void cleanUp() {
        topics.cleanUp();
    }
}
