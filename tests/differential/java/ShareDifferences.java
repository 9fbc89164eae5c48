import static org.apache.kafka.common.protocol.ApiKeys.*;
import static org.apache.kafka.common.protocol.Errors.*;

import java.util.List;
import java.util.function.Predicate;

/** The part of {@link KnownDifferences} that is about share groups. Each has its row in docs/queues.md. */
final class ShareDifferences {
    private ShareDifferences() {}

    static List<KnownDifferences.Rule> rules() {
        return List.of(
                passing("no leader hint is -1, and not 0", it -> it.in(SHARE_FETCH, SHARE_ACKNOWLEDGE)
                        && it.theirPart().equals(Tree.of("leader_id", 0, "leader_epoch", 0))
                        && it.ringmill().equals(-1L)),
                passing("a partition that a fetch names is in its response", it -> it.in(SHARE_FETCH)
                        && it.at("responses") && it.kafka() == null && !it.request().all("topics").isEmpty()
                        && it.surplus().all("partitions").stream().allMatch(ShareDifferences::saysNothing)),
                passing("the start offset is up to date", it -> isOffset(it) && it.request().has("note_end")
                        && (it.at("start_offset") ? (Long) it.kafka() < (Long) it.ringmill()
                                && (Long) it.ringmill() <= it.request().number("note_end")
                                : it.theirPart().is("start_offset", -1))),
                passing("lag is not negative", it -> isOffset(it) && it.at("lag") && (Long) it.kafka() < -1
                        && it.ringmill().equals(0L)),
                passing("a session needs a group id", it -> it.codes(SHARE_SESSION_NOT_FOUND, INVALID_REQUEST)
                        && it.request().is("group_id", "")),
                passing("an offset that was never delivered is an invalid request",
                        it -> it.codes(INVALID_RECORD_STATE, INVALID_REQUEST) && batches(it).stream().anyMatch(
                                batch -> batch.number("last_offset") > it.request().number("note_delivered"))),
                parting("an acknowledgement before the first delivery is an invalid request",
                        it -> it.kafkaSays(UNKNOWN_SERVER_ERROR) && it.request().is("note_delivered", -1)),
                parting("a redelivery is rounded up to a batch, and not to the earlier delivery",
                        ShareDifferences::isLongerRedelivery),
                parting("acknowledgements may not overlap in one offset",
                        it -> it.ringmillSays(INVALID_REQUEST) && batches(it).size() == 2
                                && batches(it).get(0).is("last_offset", batches(it).get(1).get("first_offset"))),
                passing("an empty group id has no offsets", it -> it.in(DESCRIBE_SHARE_GROUP_OFFSETS)
                        && it.codes(UNKNOWN_SERVER_ERROR, NONE) && it.theirPart().is("group_id", "")),
                // Both report 0 before the first fetch, which is below the first epoch of such a topic.
                KnownDifferences.passing(KnownDifferences.EPOCHS_GO_ON, it -> it.in(DESCRIBE_SHARE_GROUP_OFFSETS)
                        && it.at("leader_epoch") && it.kafka().equals(0L) && (Long) it.ringmill() < 0));
    }

    private static KnownDifferences.Rule passing(String name, Predicate<Difference> applies) {
        return KnownDifferences.passing("Share groups: " + name, applies);
    }

    private static KnownDifferences.Rule parting(String name, Predicate<Difference> applies) {
        return KnownDifferences.parting("Share groups: " + name, applies);
    }

    private static boolean isLongerRedelivery(Difference it) {
        return it.in(SHARE_FETCH) && (it.at("records") || it.at("acquired_records")) && it.ringmill() == null
                && !it.request().is("share_acquire_mode", 1)
                && it.ourPart().all("acquired_records").size() >= it.request().number("max_records")
                && it.theirPart().all("acquired_records").stream().anyMatch(each -> each.number("delivery_count") > 1);
    }

    private static List<Tree> batches(Difference it) {
        return ShareSession.batchesOf(it.request());
    }

    private static boolean saysNothing(Tree partition) {
        return partition.succeeded() && partition.is("acknowledge_error_code", 0)
                && partition.all("acquired_records").isEmpty();
    }

    private static boolean isOffset(Difference it) {
        return it.in(DESCRIBE_SHARE_GROUP_OFFSETS) && (it.at("start_offset") || it.at("lag"));
    }
}
