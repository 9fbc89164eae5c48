import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.List;

/** One group, with members of either protocol or of both. */
final class GroupScene implements Scene {
    private final Stage stage;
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

    GroupScene(Stage stage, int classic, int consumers) {
        this.stage = stage;
        topics = new Topics(stage, 5);
        group = stage.prefix + "g";
        offsets = new Offsets(stage, topics, group);
        isMixed = classic > 0 && consumers > 0;
        var shared = new ClassicMember.Group(group, isMixed || stage.chance(70), isMixed);
        for (int number = 0; number < classic; number++) {
            members.add(new ClassicMember(stage, topics, shared, "c" + number));
        }
        var free = topics.names().subList(classic > 0 ? 1 : 0, topics.all.size());
        // Which of two assignors wins a tied vote is Kafka's whim, so members ask for one or for none.
        var assignor = stage.pick(List.of("range", "uniform"));
        for (int number = 0; number < consumers; number++) {
            members.add(new ConsumerMember(stage, free, group, "k" + number, stage.chance(50) ? assignor : null));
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
        var member = stage.pick(members);
        var sender = stage.chance(25) ? Offsets.Sender.NOBODY : member.sender();
        stage.oneOf(Stage.weigh(60, member::step), Stage.weigh(10, () -> offsets.commit(sender)),
                Stage.weigh(8, () -> offsets.fetch(sender)), Stage.weigh(3, this::deleteOffsets),
                Stage.weigh(10, this::describe), Stage.weigh(3, this::list), Stage.weigh(2, this::delete),
                Stage.weigh(1, topics::change));
    }

    /** An empty group that changes its protocol goes on counting in ringmill, and starts again in Kafka. */
    private void deleteIfEmpty() {
        var empty = stage.pair.ask(LIST_GROUPS, 5, Tree.of("states_filter", List.of("Empty"))).all("groups");
        if (empty.stream().anyMatch(it -> it.is("group_id", group) && !it.is("protocol_type", ""))) {
            stage.ask(DELETE_GROUPS, Tree.of("groups_names", List.of(group)));
        }
    }

    private void deleteOffsets() {
        var described = stage.ask(DESCRIBE_GROUPS, Tree.of("groups", List.of(group))).all("groups").get(0);
        if (!described.is("group_state", "PreparingRebalance") || stage.dares()) {
            offsets.delete();
        }
    }

    private List<Object> groupIds() {
        return stage.chance(80) ? List.of(group) : stage.some(3, List.of(group, group + "-other", ""));
    }

    private void describe() {
        var request = Tree.of("include_authorized_operations", stage.chance(30));
        if (stage.chance(50)) {
            stage.ask(DESCRIBE_GROUPS, request.with("groups", groupIds()));
        } else {
            stage.ask(CONSUMER_GROUP_DESCRIBE, request.with("group_ids", groupIds()));
        }
    }

    private void list() {
        var states = List.of("Stable", "stable", "Empty", "PreparingRebalance", "Reconciling", " Stable", "Asleep");
        var types = List.of("classic", "Consumer", "share", "other");
        stage.ask(LIST_GROUPS, Tree.of("states_filter", stage.chance(60) ? List.of() : stage.some(3, states),
                "types_filter", stage.chance(60) ? List.of() : stage.some(2, types)));
    }

    private void delete() {
        var ids = groupIds();
        var hollow = ids.stream().filter(stage.pair.judge()::isHollow).toList();
        stage.ask(DELETE_GROUPS, Tree.of("groups_names", ids, "note_hollow", hollow));
    }

    @Override
    public void tidy() {
        topics.tidy();
    }
}
