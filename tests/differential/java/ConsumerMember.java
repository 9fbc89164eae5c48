import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.List;

/**
 * A member of KIP-848's protocol. No two subscribe to one topic at a time, so every assignor must give the same result.
 * Topics do change hands, and their partitions must then be revoked first.
 */
final class ConsumerMember implements GroupScenario.Member {
    private static final int TIMEOUT_MS = 900_000;

    private final Context context;
    private final List<String> topics;
    private final String group;
    private final String client;
    private final String instance;
    private final String assignor;
    private int lives;
    private String id = "";
    private long epoch;
    private long previousEpoch;
    private boolean hasJustAdvanced;
    private List<?> owned = List.of();
    private List<?> assigned = List.of();

    ConsumerMember(Context context, List<String> topics, String group, String client, String assignor) {
        this.context = context;
        this.topics = topics;
        this.group = group;
        this.client = client;
        this.assignor = assignor;
        instance = context.chance(40) ? "instance-" + client : null;
    }

    @Override
    public Offsets.Sender sender() {
        return new Offsets.Sender(context.mostly(id, "stranger"), context.mostly(instance, null),
                context.chance(20) ? context.any(previousEpoch, previousEpoch, epoch - 1, epoch + 1, -1) : epoch);
    }

    @Override
    public void step() {
        var request = Tree.of("note_client", client, "note_assigned", assigned, "note_previous_epoch", previousEpoch,
                "group_id", group, "member_id", id,
                "member_epoch", epoch, "instance_id", context.chance(50) ? instance : null, "rebalance_timeout_ms", -1);
        int version = context.version(CONSUMER_GROUP_HEARTBEAT);
        if (epoch <= 0 || context.chance(3) && (instance == null || context.dares())) {
            if (epoch <= 0) {
                id = version == 0 && context.chance(50) ? "" : client + "." + lives++;
            }
            request = request.with("member_id", id, "member_epoch", 0, "instance_id", instance,
                    "note_rejoins", epoch > 0,
                    "rack_id", context.any(null, "r1"), "rebalance_timeout_ms", TIMEOUT_MS, "topic_partitions",
                    List.of(),
                    "subscribed_topic_names", freeTopics(), "server_assignor", assignor);
        } else if (context.chance(10)) {
            request = request.with("member_epoch", instance != null && context.chance(60) ? -2 : -1,
                    "instance_id", instance);
        } else {
            owned = context.chance(70) ? assigned : owned;
            request = request.with("topic_partitions", context.chance(70) ? owned : null,
                    "subscribed_topic_names", context.chance(15) ? freeTopics() : null);
        }
        follow(context.pair.ask(CONSUMER_GROUP_HEARTBEAT, version, context.chance(12) ? spoil(request) : request));
    }

    private Tree spoil(Tree request) {
        return switch (context.below(12)) {
            case 0 -> request.with("group_id", context.any("", " "));
            case 1 -> request.with("member_id", request.is("member_epoch", 0) ? " " : context.any("", "stranger"));
            case 2 -> request.with("member_epoch", context.any(epoch + 1, -3));
            case 3, 4 -> previousEpoch > 0 && (hasJustAdvanced || context.dares())
                    ? request.with("member_epoch", previousEpoch) : request;
            case 5 -> request.with("instance_id", request.is("member_epoch", 0) ? ""
                    : context.any("", "instance-none"));
            case 6 -> request.with("rack_id", context.any("", "r2"));
            case 7 -> request.with("rebalance_timeout_ms", context.any(-1, TIMEOUT_MS + 1));
            case 8 -> request.with("subscribed_topic_names", context.any(null, List.of()));
            case 9 -> request.with("subscribed_topic_regex", context.any("(", ""));
            case 10 -> request.with("server_assignor", context.any("none", ""));
            default -> request.with("topic_partitions", context.any(null, List.of(), assigned));
        };
    }

    private List<String> freeTopics() {
        var free = new ArrayList<>(topics);
        var described = context.ask(CONSUMER_GROUP_DESCRIBE, Tree.of("group_ids", List.of(group)));
        for (var member : described.all("groups", "members")) {
            if (!member.is("member_id", id)) {
                free.removeAll(member.list("subscribed_topic_names"));
            }
        }
        return context.some(2, free);
    }

    private void follow(Tree reply) {
        if (reply.succeeded()) {
            id = reply.get("member_id") == null ? id : reply.text("member_id");
            hasJustAdvanced = !reply.is("member_epoch", epoch);
            previousEpoch = hasJustAdvanced ? epoch : previousEpoch;
            epoch = reply.number("member_epoch");
            assigned = reply.get("assignment") == null ? assigned : reply.all("assignment", "topic_partitions");
        }
        owned = epoch > 0 ? owned : List.of();
    }
}
