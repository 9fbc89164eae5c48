import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.List;

/** The part of {@link KnownDifferences} that is about streams groups. */
final class StreamsDifferences {
    private StreamsDifferences() {}

    static List<KnownDifferences.Rule> rules() {
        return List.of(
                KnownDifferences.passing("Streams groups: an assignment is repeated",
                        it -> it.in(STREAMS_GROUP_HEARTBEAT)
                        && it.path().endsWith("_tasks") && it.theirs().get(0).get(it.path()) == null
                        && it.ringmill().equals(it.request().all("note_assigned").get(0).get(it.path()))),
                KnownDifferences.parting("Streams groups: a task that was just revoked returns at once",
                        it -> it.at("active_tasks")
                        && it.in(STREAMS_GROUP_HEARTBEAT) && it.theirPart().get("active_tasks") == null
                        && it.request().is("note_has_revoked", true)),
                KnownDifferences.passing("Streams groups: internal topics have their sizes from the first heartbeat on",
                        it -> it.in(STREAMS_GROUP_DESCRIBE) && it.path().endsWith("_topics.partitions")
                                && it.kafka().equals(0L) && it.theirs().get(1).number("group_epoch") <= 3),
                KnownDifferences.passing("Streams groups: a lone static member's successor is not told to shut down",
                        it -> it.at("status") && it.ringmill() == null && it.surplus().is("status_code", 4)
                                && it.request().is("member_epoch", 0) && it.request().get("instance_id") != null),
                KnownDifferences.passing("ListGroups: the filter NotReady matches",
                        it -> it.in(LIST_GROUPS) && it.kafka() == null
                        && it.surplus().is("group_state", "NotReady")
                        && !it.request().list("states_filter").contains("not_ready")));
    }
}
