import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.List;

/** One group, with members of either protocol or of both. */
final class GroupScenario implements Scenario {
    private final Context context;
    private final Topics topics;
    private final String group;
    private final boolean isMixed;
    private final Offsets offsets;
    private final List<Member> members = new ArrayList<>();

    interface Member {
        /** Mostly does what a client would do next. */
        void step();

        Offsets.Sender sender();
    }

    GroupScenario(Context context, int classic, int consumers) {
        this.context = context;
        topics = new Topics(context, 5);
        group = context.prefix + "g";
        offsets = new Offsets(context, topics, group);
        isMixed = classic > 0 && consumers > 0;
        var shared = new ClassicMember.Group(group, isMixed || context.chance(70), isMixed);
        for (int number = 0; number < classic; number++) {
            members.add(new ClassicMember(context, topics, shared, "c" + number));
        }
        var free = topics.names().subList(classic > 0 ? 1 : 0, topics.all.size());
        // Which of two assignors wins a tied vote is arbitrary in Kafka, so members ask for one or for none.
        var assignor = context.pick(List.of("range", "uniform"));
        for (int number = 0; number < consumers; number++) {
            members.add(new ConsumerMember(context, free, group, "k" + number, context.chance(50) ? assignor : null));
        }
    }

    @Override
    public void begin() {
        topics.all.subList(0, 4).forEach(topic -> topics.create(topic, List.of()));
    }

    @Override
    public void step() {
        if (isMixed) {
            deleteIfEmpty();
        }
        var member = context.pick(members);
        var sender = context.chance(25) ? Offsets.Sender.NOBODY : member.sender();
        context.oneOf(Context.weigh(60, member::step), Context.weigh(10, () -> offsets.commit(sender)),
                Context.weigh(8, () -> offsets.fetch(sender)), Context.weigh(3, this::deleteOffsets),
                Context.weigh(10, this::describe), Context.weigh(3, this::list), Context.weigh(2, this::delete),
                Context.weigh(1, topics::change));
    }

    /** An empty group that changes its protocol goes on counting in ringmill, and starts again in Kafka. */
    private void deleteIfEmpty() {
        var empty = context.pair.ask(LIST_GROUPS, 5, Tree.of("states_filter", List.of("Empty"))).all("groups");
        if (empty.stream().anyMatch(it -> it.is("group_id", group) && !it.is("protocol_type", ""))) {
            context.ask(DELETE_GROUPS, Tree.of("groups_names", List.of(group)));
        }
    }

    private void deleteOffsets() {
        var described = context.ask(DESCRIBE_GROUPS, Tree.of("groups", List.of(group))).all("groups").get(0);
        if (!described.is("group_state", "PreparingRebalance") || context.dares()) {
            offsets.delete();
        }
    }

    private List<Object> groupIds() {
        return context.chance(80) ? List.of(group) : context.some(3, List.of(group, group + "-other", ""));
    }

    private void describe() {
        var request = Tree.of("include_authorized_operations", context.chance(30));
        if (context.chance(50)) {
            context.ask(DESCRIBE_GROUPS, request.with("groups", groupIds()));
        } else {
            context.ask(CONSUMER_GROUP_DESCRIBE, request.with("group_ids", groupIds()));
        }
    }

    private void list() {
        var states = List.of("Stable", "stable", "Empty", "PreparingRebalance", "Reconciling", " Stable", "Asleep");
        var types = List.of("classic", "Consumer", "share", "other");
        context.ask(LIST_GROUPS, Tree.of("states_filter", context.chance(60) ? List.of() : context.some(3, states),
                "types_filter", context.chance(60) ? List.of() : context.some(2, types)));
    }

    private void delete() {
        var ids = groupIds();
        var hollow = ids.stream().filter(context.pair.judge()::isHollow).toList();
        context.ask(DELETE_GROUPS, Tree.of("groups_names", ids, "note_hollow", hollow));
    }

    @Override
    public void cleanUp() {
        topics.cleanUp();
    }
}
