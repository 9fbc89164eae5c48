import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.List;

/**
 * A member of KIP-848's protocol. No two subscribe to one topic at a time, so every assignor must give the same result.
 * Topics do change hands, and their partitions must then be revoked first.
 */
final class ConsumerMember implements GroupScene.Member {
    private static final int TIMEOUT_MS = 900_000;

    private final Stage stage;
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

    ConsumerMember(Stage stage, List<String> topics, String group, String client, String assignor) {
        this.stage = stage;
        this.topics = topics;
        this.group = group;
        this.client = client;
        this.assignor = assignor;
        instance = stage.chance(40) ? "instance-" + client : null;
    }

    @Override
    public Offsets.Sender sender() {
        return new Offsets.Sender(stage.mostly(id, "stranger"), stage.mostly(instance, null),
                stage.chance(20) ? stage.any(previousEpoch, previousEpoch, epoch - 1, epoch + 1, -1) : epoch);
    }

    @Override
    public void step() {
        var request = Tree.of("note_client", client, "note_assigned", assigned, "note_previous_epoch", previousEpoch,
                "group_id", group, "member_id", id,
                "member_epoch", epoch, "instance_id", stage.chance(50) ? instance : null, "rebalance_timeout_ms", -1);
        int version = stage.version(CONSUMER_GROUP_HEARTBEAT);
        if (epoch <= 0 || stage.chance(3) && (instance == null || stage.dares())) {
            if (epoch <= 0) {
                id = version == 0 && stage.chance(50) ? "" : client + "." + lives++;
            }
            request = request.with("member_id", id, "member_epoch", 0, "instance_id", instance,
                    "note_rejoins", epoch > 0,
                    "rack_id", stage.any(null, "r1"), "rebalance_timeout_ms", TIMEOUT_MS, "topic_partitions", List.of(),
                    "subscribed_topic_names", freeTopics(), "server_assignor", assignor);
        } else if (stage.chance(10)) {
            request = request.with("member_epoch", instance != null && stage.chance(60) ? -2 : -1,
                    "instance_id", instance);
        } else {
            owned = stage.chance(70) ? assigned : owned;
            request = request.with("topic_partitions", stage.chance(70) ? owned : null,
                    "subscribed_topic_names", stage.chance(15) ? freeTopics() : null);
        }
        follow(stage.pair.ask(CONSUMER_GROUP_HEARTBEAT, version, stage.chance(12) ? spoil(request) : request));
    }

    private Tree spoil(Tree request) {
        return switch (stage.below(12)) {
            case 0 -> request.with("group_id", stage.any("", " "));
            case 1 -> request.with("member_id", request.is("member_epoch", 0) ? " " : stage.any("", "stranger"));
            case 2 -> request.with("member_epoch", stage.any(epoch + 1, -3));
            case 3, 4 -> previousEpoch > 0 && (hasJustAdvanced || stage.dares())
                    ? request.with("member_epoch", previousEpoch) : request;
            case 5 -> request.with("instance_id", request.is("member_epoch", 0) ? "" : stage.any("", "instance-none"));
            case 6 -> request.with("rack_id", stage.any("", "r2"));
            case 7 -> request.with("rebalance_timeout_ms", stage.any(-1, TIMEOUT_MS + 1));
            case 8 -> request.with("subscribed_topic_names", stage.any(null, List.of()));
            case 9 -> request.with("subscribed_topic_regex", stage.any("(", ""));
            case 10 -> request.with("server_assignor", stage.any("none", ""));
            default -> request.with("topic_partitions", stage.any(null, List.of(), assigned));
        };
    }

    private List<String> freeTopics() {
        var free = new ArrayList<>(topics);
        var described = stage.ask(CONSUMER_GROUP_DESCRIBE, Tree.of("group_ids", List.of(group)));
        for (var member : described.all("groups", "members")) {
            if (!member.is("member_id", id)) {
                free.removeAll(member.list("subscribed_topic_names"));
            }
        }
        return stage.some(2, free);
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
