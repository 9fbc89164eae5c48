import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * One streams group, in which every assignor must give the same result. Either one member runs a random topology on
 * topics that change, or two members share a single task and its standby.
 */
final class StreamsScenario implements Scenario {
    private static final int SOURCES = 3;
    private static final int SUBTOPOLOGIES = 3;

    private final Context context;
    private final Topics topics;
    private final String group;
    private final Offsets offsets;
    private final boolean isShared;
    private final List<StreamsMember> members = new ArrayList<>();
    private Tree topology;

    StreamsScenario(Context context, int count) {
        this.context = context;
        topics = new Topics(context, SOURCES + 2 * SUBTOPOLOGIES);
        group = context.prefix + "g";
        offsets = new Offsets(context, topics, group);
        isShared = count > 1;
        for (int number = 0; number < count; number++) {
            members.add(new StreamsMember(context, group, "s" + number, isShared, () -> topology));
        }
    }

    @Override
    public void begin() {
        var names = topics.names();
        if (isShared) {
            var wanted = names.subList(0, 3).stream()
                    .map(name -> Tree.of("name", name, "num_partitions", 1, "replication_factor", 1)).toList();
            context.ask(CREATE_TOPICS, Tree.of("timeout_ms", Topics.TIMEOUT_MS, "topics", wanted));
            topics.refresh();
            topology = Tree.of("epoch", 1, "subtopologies", List.of(Tree.of("subtopology_id", "0",
                    "source_topics", names.subList(0, 2),
                    "state_changelog_topics", List.of(internal(names.get(2), 0)))));
        } else {
            topics.all.subList(0, SOURCES).forEach(topic -> topics.create(topic, List.of()));
            topology = randomTopology();
        }
    }

    private Tree internal(String name, Object partitions) {
        var settings = context.chance(50) ? List.of() : List.of(Tree.of("key", "retention.ms", "value", "-1"));
        return Tree.of("name", name, "partitions", partitions, "replication_factor", context.any(0, 1, -1),
                "topic_configs", settings);
    }

    /** Each subtopology but the first reads a repartition topic, which one or two of the earlier ones write. */
    private Tree randomTopology() {
        int count = 1 + context.below(SUBTOPOLOGIES);
        var readers = IntStream.range(0, SOURCES).map(source -> source == 0 ? 0 : context.below(count + 1)).toArray();
        var writers = IntStream.range(0, count).mapToObj(reader -> reader == 0 ? List.<Integer>of()
                : context.some(2, IntStream.range(0, reader).boxed().toList())).toList();
        var ids = context.chance(70) ? List.of("0", "1", "2") : List.of("2", "0", "1");
        var subtopologies = new ArrayList<Tree>();
        for (int number = 0; number < count; number++) {
            int own = number;
            var sources = IntStream.range(0, SOURCES).filter(it -> readers[it] == own).mapToObj(this::name).toList();
            var sinks = IntStream.range(0, count).filter(it -> writers.get(it).contains(own))
                    .mapToObj(it -> name(SOURCES + it)).toList();
            var read = own == 0 ? List.of() : List.of(internal(name(SOURCES + own), context.any(0, 0, 0, 2)));
            var joined = Tree.of("source_topics", indexes(sources), "repartition_source_topics", indexes(read));
            var stores = context.chance(60) ? List.of(internal(name(SOURCES + SUBTOPOLOGIES + own), 0)) : List.of();
            subtopologies.add(Tree.of("subtopology_id", ids.get(own), "source_topics", sources,
                    "repartition_sink_topics", sinks, "repartition_source_topics", read,
                    "state_changelog_topics", stores,
                    "copartition_groups", !sources.isEmpty() && context.chance(30) ? List.of(joined) : List.of()));
        }
        return Tree.of("epoch", context.below(2), "subtopologies", subtopologies);
    }

    private String name(int topic) {
        return topics.all.get(topic).name;
    }

    private static List<Integer> indexes(List<?> list) {
        return IntStream.range(0, list.size()).boxed().toList();
    }

    @Override
    public void step() {
        var member = context.pick(members);
        var sender = context.chance(25) ? Offsets.Sender.NOBODY : member.sender();
        context.oneOf(Context.weigh(60, () -> heartbeat(member)), Context.weigh(10, () -> offsets.commit(sender)),
                Context.weigh(5, () -> offsets.fetch(sender)), Context.weigh(3, offsets::delete),
                Context.weigh(12, this::describe), Context.weigh(3, this::list), Context.weigh(10, this::delete),
                Context.weigh(3, isShared ? this::configure : topics::change));
    }

    private void heartbeat(StreamsMember member) {
        // Who gets a task that has no owner is the assignor's choice.
        if (isShared && member.isOutside() && describedGroup().is("group_state", "Assigning")) {
            return;
        }
        if (member.heartbeat().all("status").stream().anyMatch(it -> it.is("status_code", 3))) {
            var internal = Stream.of("repartition_source_topics", "state_changelog_topics")
                    .flatMap(list -> describedGroup().all("topology", "subtopologies", list).stream());
            context.pair.awaitTopics(internal.map(it -> it.get("name")).toList());
            topics.refresh();
        }
    }

    private Tree describedGroup() {
        return context.ask(STREAMS_GROUP_DESCRIBE, Tree.of("group_ids", List.of(group))).all("groups").get(0);
    }

    private void describe() {
        var ids = context.chance(80) ? List.of(group) : context.some(3, List.of(group, group + "-other", ""));
        var request = Tree.of("include_authorized_operations", context.chance(30));
        context.oneOf(
                Context.weigh(8, () -> context.ask(STREAMS_GROUP_DESCRIBE,
                        request.with("group_ids", ids, "include_topology_description", context.chance(30)))),
                Context.weigh(1, () -> context.ask(CONSUMER_GROUP_DESCRIBE, request.with("group_ids", ids))),
                Context.weigh(1, () -> context.ask(DESCRIBE_GROUPS, request.with("groups", ids))));
    }

    private void list() {
        var states = List.of("Stable", "NotReady", "not_ready", "empty");
        context.ask(LIST_GROUPS, Tree.of("states_filter", context.chance(60) ? List.of() : context.some(2, states),
                "types_filter", context.chance(60) ? List.of() : context.some(2, List.of("streams", "consumer"))));
    }

    private void delete() {
        var hollow = Stream.of(group).filter(context.pair.judge()::isHollow).toList();
        var deleted = context.ask(DELETE_GROUPS, Tree.of("groups_names", List.of(group), "note_hollow", hollow));
        if (!isShared && deleted.all("results").get(0).succeeded()) {
            var internal = topics.names().subList(SOURCES, topics.all.size());
            context.pair.ask(DELETE_TOPICS, 5, Tree.of("timeout_ms", Topics.TIMEOUT_MS, "topic_names", internal));
            topics.refresh();
            topology = randomTopology();
        }
    }

    private void configure() {
        var setting = context.chance(70)
                ? Tree.of("name", "streams.num.standby.replicas", "value", context.any("0", "1", "1", "2", "3"))
                : Tree.of("name", "streams.rack.aware.assignment.tags", "value", context.any("", "zone", "zone,zone"));
        var resource = Tree.of("resource_type", 32, "resource_name", group, "configs", List.of(setting));
        context.ask(INCREMENTAL_ALTER_CONFIGS, Tree.of("resources", List.of(resource)));
    }

    @Override
    public void cleanUp() {
        topics.cleanUp();
    }
}
