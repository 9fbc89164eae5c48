import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.Assignment;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.Subscription;
import org.apache.kafka.clients.consumer.internals.ConsumerProtocol;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.utils.Utils;

/** A member of the classic protocol. No timeout of its own ends within a scenario. */
final class ClassicMember implements GroupScenario.Member {
    private static final int TIMEOUT_MS = 900_000;

    static final class Group {
        final String id;
        final String type;
        /** It has KIP-848 members too, so the broker may assign. The one classic member keeps to the first topic. */
        final boolean isMixed;
        /** The client id of the leader, if that is known. */
        String leader;

        Group(String id, boolean ofConsumers, boolean isMixed) {
            this.id = id;
            this.type = ofConsumers ? "consumer" : "connect";
            this.isMixed = isMixed;
        }
    }

    private enum Next { JOIN, SYNC, HEARTBEAT }

    private final Context context;
    private final Topics topics;
    private final Group group;
    private final String client;
    private final String instance;
    private Topics.Topic topic;
    private String id = "";
    private long generation = -1;
    private String protocol;
    private List<Tree> led = List.of();
    private Next next = Next.JOIN;
    private boolean isInvited;
    private int joins;
    private boolean isSyncing;

    ClassicMember(Context context, Topics topics, Group group, String client) {
        this.context = context;
        this.topics = topics;
        this.group = group;
        this.client = client;
        instance = context.chance(35) ? "instance-" + client : null;
        topic = topics.all.get(0);
    }

    @Override
    public Offsets.Sender sender() {
        return new Offsets.Sender(context.mostly(id, "stranger"), context.mostly(instance, null, "instance-c0"),
                context.mostly(generation, generation - 1, generation + 1, -1));
    }

    @Override
    public void step() {
        // Kafka never responses the SyncGroup of a member that leaves while it waits.
        if (context.chance(6) && !isSyncing) {
            leave();
            return;
        }
        switch (context.chance(12) ? context.pick(List.of(Next.values())) : joins > 0
                || isSyncing ? Next.HEARTBEAT : next) {
            case JOIN -> join();
            case SYNC -> sync();
            case HEARTBEAT -> follow(context.ask(HEARTBEAT, request()));
        }
    }

    private Tree request() {
        var sender = sender();
        return Tree.of("note_client", client,
                "group_id", context.chance(2) ? context.any("", group.id + "-none") : group.id,
                "generation_id", sender.epoch(), "member_id", sender.member(), "group_instance_id", sender.instance());
    }

    private void follow(Tree reply) {
        var error = Errors.forCode((short) reply.number("error_code"));
        if (error == Errors.REBALANCE_IN_PROGRESS || error == Errors.ILLEGAL_GENERATION) {
            next = Next.JOIN;
        } else if ((error == Errors.UNKNOWN_MEMBER_ID || error == Errors.FENCED_INSTANCE_ID) && !isInvited
                && !isListed()) {
            id = "";
            next = Next.JOIN;
        }
    }

    private List<Tree> listed() {
        var members = context.pair.ask(DESCRIBE_GROUPS, 5, Tree.of("groups", List.of(group.id))).all("groups",
                "members");
        return !group.isMixed || !members.isEmpty() ? members : context.pair
                .ask(CONSUMER_GROUP_DESCRIBE, 1, Tree.of("group_ids", List.of(group.id))).all("groups", "members");
    }

    private boolean isListed() {
        return listed().stream().anyMatch(member -> member.is("member_id", id));
    }

    /** Kafka never responses a JoinGroup or a SyncGroup that the same member repeats while it waits. */
    private void join() {
        var restarts = instance != null && context.chance(25);
        if (joins > 0 && !restarts) {
            return;
        }
        topic = !group.isMixed && context.chance(15) ? context.pick(topics.all) : topic;
        var metadata = bytes(ConsumerProtocol.serializeSubscription(new Subscription(List.of(topic.name))));
        // Which of two protocols wins a tied vote is arbitrary in Kafka, so all prefer them in one order.
        var names = context.chance(85) ? List.of("range", "sticky") : context.pick(
                List.of(List.of("range"), List.of("sticky"), List.of("other"), List.<String>of()));
        var request = Tree.of("note_client", client, "group_id", context.chance(2) ? "" : group.id,
                "session_timeout_ms", context.chance(3) ? context.any(1, 1_800_001) : TIMEOUT_MS,
                "rebalance_timeout_ms", TIMEOUT_MS,
                "member_id", restarts ? "" : group.isMixed ? id : context.mostly(id, "stranger"),
                "group_instance_id", instance, "protocol_type", context.chance(3) ? context.any("", "other")
                : group.type,
                "protocols", names.stream().map(name -> Tree.of("name", name, "metadata", metadata)).toList());
        joins++;
        context.pair.park(JOIN_GROUP, context.version(JOIN_GROUP, instance == null ? 0 : 5, 99), request,
                reply -> onJoined(reply, request.is("member_id", id)));
    }

    private void onJoined(Tree reply, boolean isAsItself) {
        joins--;
        if (reply.succeeded() || reply.is("error_code", Errors.MEMBER_ID_REQUIRED.code())) {
            id = reply.text("member_id");
            isInvited = !reply.succeeded();
        }
        if (reply.succeeded()) {
            generation = reply.number("generation_id");
            protocol = reply.text("protocol_name");
            led = reply.all("members");
            group.leader = led.isEmpty() ? group.leader : client;
            next = Next.SYNC;
        } else if (reply.is("error_code", Errors.UNKNOWN_MEMBER_ID.code()) && isAsItself) {
            isInvited = false;
            next = Next.HEARTBEAT;
        }
    }

    private void sync() {
        if (isSyncing) {
            return;
        }
        var partitions = IntStream.range(0, topic.partitions).mapToObj(it -> new TopicPartition(topic.name, it))
                .toList();
        var assignments = led.stream().filter(member -> group.isMixed || context.chance(90)).map(member -> {
            var share = group.isMixed ? partitions : context.some(2, partitions);
            var assignment = bytes(ConsumerProtocol.serializeAssignment(new Assignment(share)));
            return Tree.of("member_id", member.get("member_id"), "assignment", assignment);
        });
        var request = request().with("protocol_type", context.mostly(group.type, null, "other"),
                "protocol_name", context.mostly(protocol, null, "other"), "assignments", assignments.toList());
        isSyncing = true;
        context.pair.park(SYNC_GROUP, context.version(SYNC_GROUP), request, reply -> {
            isSyncing = false;
            var refused = reply.is("error_code", Errors.REBALANCE_IN_PROGRESS.code());
            next = refused ? Next.JOIN : reply.succeeded() || context.chance(50) ? Next.HEARTBEAT : next;
        });
    }

    /** Kafka picks a leader's successor by the hashes of random ids. So a leader leaves only if there is no choice. */
    private void leave() {
        if (listed().size() > 2 && !group.isMixed && (group.leader == null || group.leader.equals(client))) {
            return;
        }
        var byOperator = instance != null && context.chance(40);
        var leaver = Tree.of("member_id", byOperator ? "" : context.mostly(id, "stranger"),
                "group_instance_id", context.mostly(instance, null, "instance-none"));
        var leavers = context.chance(15) ? List.of(Tree.of("member_id", "stranger"), leaver) : List.of(leaver);
        context.ask(LEAVE_GROUP, Tree.of("group_id", context.mostly(group.id, "", group.id + "-none"),
                "member_id", leaver.get("member_id"),
                "members", context.mostly(group.isMixed ? leavers : context.stutter(leavers), List.of())));
        group.leader = client.equals(group.leader) ? null : group.leader;
    }

    private static byte[] bytes(ByteBuffer buffer) {
        return Utils.toArray(buffer);
    }
}
