import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.List;
import java.util.function.Supplier;
import org.apache.kafka.common.protocol.Errors;

/** A member of a streams group. */
final class StreamsMember {
    private static final int TIMEOUT_MS = 900_000;
    private static final List<String> ROLES = List.of("active_tasks", "standby_tasks", "warmup_tasks");
    private static final Tree NO_TASKS =
            Tree.of("active_tasks", List.of(), "standby_tasks", List.of(), "warmup_tasks", List.of());

    private final Context context;
    private final String group;
    private final String client;
    private final String instance;
    private final String process;
    /** Kafka fails a heartbeat that lists endpoints while a topic is missing. */
    private final boolean mayHaveEndpoint;
    private final Supplier<Tree> topology;
    private int lives;
    private String id = "";
    private long epoch = -1;
    private long previousEpoch;
    private boolean isRevoking;
    private Tree owned = NO_TASKS;
    private Tree assigned = NO_TASKS;

    StreamsMember(Context context, String group, String client, boolean mayHaveEndpoint, Supplier<Tree> topology) {
        this.context = context;
        this.group = group;
        this.client = client;
        this.mayHaveEndpoint = mayHaveEndpoint;
        this.topology = topology;
        instance = context.chance(40) ? "instance-" + client : null;
        process = context.chance(70) ? "process-" + client : "process";
    }

    Offsets.Sender sender() {
        return new Offsets.Sender(context.mostly(id, "stranger"), instance,
                context.chance(30) ? context.any(previousEpoch, previousEpoch, epoch - 1, epoch + 1, -1) : epoch);
    }

    /** Whether it has left for good, or has never joined. */
    boolean isOutside() {
        return epoch == -1;
    }

    /** Mostly does what a client would do next. */
    Tree heartbeat() {
        // The brokers count the endpoints' epochs differently, so the member never has the current one.
        var request = Tree.of("note_assigned", assigned, "group_id", group, "member_id", id, "member_epoch", epoch,
                "endpoint_information_epoch", mayHaveEndpoint ? -1 : 0, "instance_id", instance,
                "rebalance_timeout_ms", -1);
        if (epoch < 0 || instance == null && context.chance(3)) {
            id = epoch < 0 ? client + "." + lives++ : id;
            request = joining(request);
        } else if (context.chance(10)) {
            request = request.with("member_epoch", instance != null && context.chance(50) ? -2 : -1);
        } else {
            owned = context.chance(70) ? assigned : owned;
            request = context.chance(70) ? withTasks(request, owned) : request;
            request = request.with("note_has_revoked", isRevoking && request.is("active_tasks", List.of()));
            request = request.with("task_offsets", offsets(), "task_end_offsets", offsets(),
                    "shutdown_application", context.chance(2));
        }
        var reply = context.ask(STREAMS_GROUP_HEARTBEAT, context.chance(12) ? spoil(request) : request);
        follow(reply);
        return reply;
    }

    private Tree joining(Tree request) {
        var endpoint = mayHaveEndpoint && context.chance(70) ? Tree.of("host", client, "port", 80) : null;
        var tags = context.chance(50) ? List.of() : List.of(Tree.of("key", "zone", "value", client));
        return withTasks(request, NO_TASKS).with("member_id", id, "member_epoch", 0, "rack_id", "r1",
                "rebalance_timeout_ms", TIMEOUT_MS, "topology", topology.get(), "process_id", process,
                "user_endpoint", endpoint, "client_tags", tags);
    }

    private static Tree withTasks(Tree request, Tree tasks) {
        for (var role : ROLES) {
            request = request.with(role, tasks.get(role));
        }
        return request;
    }

    private List<Tree> offsets() {
        var offset = Tree.of("subtopology_id", "0", "partition", 0, "offset", context.below(100));
        return context.chance(80) ? null : context.stutter(List.of(offset));
    }

    private Tree spoil(Tree request) {
        var isJoining = request.is("member_epoch", 0);
        return switch (context.below(10)) {
            case 0 -> request.with("group_id", context.any("", " "));
            // Kafka refuses a stranger with a member's instance id, but then gives the member's successor no tasks.
            case 1 -> request.with("member_id",
                    isJoining || instance != null && request.number("member_epoch") > 0 ? "" : "stranger");
            case 2 -> request.with("member_epoch", context.any(Math.max(epoch, 0) + 1, -3));
            case 3 -> request.with("instance_id", isJoining ? "" : context.any("", "instance-none"));
            case 4 -> request.with("rack_id", context.any("", "r2"));
            case 5 -> request.with("rebalance_timeout_ms", context.any(-1, TIMEOUT_MS + 1));
            case 6 -> request.with(context.pick(ROLES), context.any(null, List.of()));
            case 7 -> withTasks(request, NO_TASKS).with("standby_tasks",
                    List.of(Tree.of("subtopology_id", context.any("0", "none"), "partitions", List.of(99))));
            default -> request.with("topology", isJoining ? spoilTopology() : topology.get());
        };
    }

    private Tree spoilTopology() {
        var right = topology.get();
        var first = right.all("subtopologies").get(0);
        var sized = Tree.of("name", context.prefix + "sized", "partitions", 1);
        var spoiled = List.of(first.with("source_topic_regex", List.of("t.*")),
                first.with("source_topics", List.of(context.any("__consumer_offsets", "a b"))),
                first.with("state_changelog_topics", List.of(sized)));
        return (Tree) context.any(null, right.with("epoch", context.below(3)),
                right.with("subtopologies", List.of(context.pick(spoiled))));
    }

    private void follow(Tree reply) {
        if (reply.succeeded()) {
            var hasAdvanced = !reply.is("member_epoch", epoch);
            previousEpoch = hasAdvanced ? epoch : previousEpoch;
            epoch = reply.number("member_epoch");
            var given = reply.get("active_tasks") == null ? assigned : withTasks(NO_TASKS, reply);
            isRevoking = !hasAdvanced && (isRevoking || !given.equals(assigned));
            assigned = given;
        }
        // A task that has disappeared with its partition makes a request invalid.
        if (epoch < 0 || reply.is("error_code", Errors.INVALID_REQUEST.code())) {
            owned = NO_TASKS;
        }
    }
}
