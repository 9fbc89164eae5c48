import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.List;

/** The requests about a group's offsets. */
final class Offsets {
    /** Who a request says that it is from. */
    record Sender(Object member, Object instance, Object epoch) {
        static final Sender NOBODY = new Sender("", null, -1);
    }

    private final Context context;
    private final Topics topics;
    private final String group;

    Offsets(Context context, Topics topics, String group) {
        this.context = context;
        this.topics = topics;
        this.group = group;
    }

    Object groupId() {
        return context.chance(3) ? group + "-other" : group;
    }

    /** The fields that OffsetCommit and TxnOffsetCommit share. */
    Tree commitOf(Sender sender) {
        var offsets = topics.nestWithIds(topics.some(3), "name", "partitions", partition -> Tree.of(
                "partition_index", partition.index(), "committed_offset", context.mostly(context.below(1000), -1, -5),
                "committed_leader_epoch", context.mostly(context.any(-1, 0, 5), -3),
                "committed_metadata", context.mostly(context.any("", "m" + context.below(99)), null, "m".repeat(65))));
        return Tree.of("group_id", groupId(), "generation_id_or_member_epoch", sender.epoch(),
                "member_id", sender.member(), "group_instance_id", sender.instance(), "topics", offsets);
    }

    void commit(Sender sender) {
        int version = context.version(OFFSET_COMMIT, context.chance(50) ? 9 : 0, Short.MAX_VALUE);
        context.pair.ask(OFFSET_COMMIT, version, commitOf(sender).with("retention_time_ms",
                context.any(-1, 86_400_000)));
    }

    void fetch(Sender sender) {
        var partitions = topics.some(4);
        var all = context.chance(30);
        var anonymous = sender == Sender.NOBODY;
        var asked = Tree.of("group_id", groupId(), "member_id", anonymous ? null : sender.member(),
                "member_epoch", sender.epoch(), "topics",
                all ? null : topics.nestWithIds(partitions, "name", "partition_indexes", Topics.Partition::index));
        int version = context.version(OFFSET_FETCH, context.chance(50) ? 7 : 0, Short.MAX_VALUE);
        context.pair.ask(OFFSET_FETCH, version, Tree.of("group_id", asked.get("group_id"), "topics",
                asked.get("topics"),
                "groups", context.chance(15) ? List.of(asked, Tree.of("group_id", group + "-none", "member_epoch", -1))
                        : List.of(asked),
                "require_stable", context.chance(50)));
    }

    void delete() {
        var wanted = Topics.nest(topics.some(2), "name", "partitions", it -> Tree.of("partition_index", it.index()));
        context.ask(OFFSET_DELETE, Tree.of("group_id", context.mostly(groupId(), ""), "topics", wanted));
    }
}
