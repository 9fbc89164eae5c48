import static org.apache.kafka.common.protocol.ApiKeys.*;
import static org.apache.kafka.common.protocol.Errors.*;

import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The intended differences from Kafka. Each has its row, with the reason, in docs/compatibility.md. */
final class KnownDifferences {
    /** {@link Aliases} makes up for this one, so that the epochs can still be compared. */
    static final String EPOCHS_GO_ON = "Topics: one that is created again has higher leader epochs";
    private static final int CLUSTER_SOURCE = 3;
    private static final int DEFAULT_SOURCE = 5;

    /** {@code parts} says whether the brokers' states differ afterwards, which ends the scenario. */
    record Rule(String name, Predicate<Difference> applies, Predicate<Difference> parts) {}

    static final List<Rule> RULES = Stream.of(anywhere(), topics(), producing(), fetching(), groups(), transactions(),
            ShareDifferences.rules(), StreamsDifferences.rules()).flatMap(List::stream).toList();

    private KnownDifferences() {}

    static Optional<Rule> find(Difference difference) {
        return RULES.stream().filter(rule -> rule.applies().test(difference)).findFirst();
    }

    static Rule passing(String name, Predicate<Difference> applies) {
        return new Rule(name, applies, it -> false);
    }

    static Rule parting(String name, Predicate<Difference> applies) {
        return new Rule(name, applies, it -> !it.request().is("validate_only", true));
    }

    private static List<Rule> anywhere() {
        return List.of(
                passing("Any: a request with two faults is refused for the other one", KnownDifferences::hasTwoFaults),
                passing("DescribeTopicPartitions: an empty name is invalid", it -> it.in(DESCRIBE_TOPIC_PARTITIONS)
                        && it.request().all("topics").stream().anyMatch(topic -> topic.is("name", ""))
                        && it.theirs().get(0).all("topics").stream().allMatch(topic -> topic.is("error_code", -1))),
                passing("Quotas: an entity that is named twice is refused twice", it -> it.in(ALTER_CLIENT_QUOTAS)
                        && it.kafka() == null
                        && it.theirPart().all("entries").contains(it.surplus())));
    }

    private static boolean hasTwoFaults(Difference it) {
        return switch (it.call().api()) {
            case ALTER_CONFIGS, INCREMENTAL_ALTER_CONFIGS -> it.ringmillSays(INVALID_CONFIG)
                    ? it.kafkaSays(INVALID_REQUEST) && repeatsOne(settingsFor(it).toList())
                    : it.ringmillSays(UNKNOWN_TOPIC_OR_PARTITION, INVALID_TOPIC_EXCEPTION)
                            && it.kafkaSays(INVALID_CONFIG, INVALID_REQUEST);
            case ALTER_USER_SCRAM_CREDENTIALS -> it.ringmillSays(DUPLICATE_RESOURCE)
                    && it.kafkaSays(RESOURCE_NOT_FOUND, UNACCEPTABLE_CREDENTIAL, UNSUPPORTED_SASL_MECHANISM);
            case CONSUMER_GROUP_HEARTBEAT -> it.codes(GROUP_MAX_SIZE_REACHED, UNKNOWN_MEMBER_ID)
                    || it.ringmillSays(INVALID_REGULAR_EXPRESSION) && !it.kafkaSays(NONE);
            case STREAMS_GROUP_HEARTBEAT -> it.ringmillSays(INVALID_REQUEST)
                    && !it.kafkaSays(NONE) && repeatsAnOffset(it.request());
            case JOIN_GROUP -> it.codes(UNKNOWN_MEMBER_ID, INCONSISTENT_GROUP_PROTOCOL);
            case PRODUCE -> it.ringmillSays(INVALID_REQUIRED_ACKS) && it.request().is("acks", 2)
                    || it.codes(INVALID_RECORD, INVALID_TIMESTAMP)
                    || it.kafkaSays(CORRUPT_MESSAGE) && it.ringmillSays(UNKNOWN_TOPIC_OR_PARTITION, UNKNOWN_TOPIC_ID)
                    || it.ringmillSays(INVALID_TIMESTAMP, INVALID_RECORD) && isRefusedByCoordinator(it)
                    || it.codes(INVALID_PRODUCER_EPOCH, INVALID_PRODUCER_ID_MAPPING) && namesNoTransaction(it);
            case TXN_OFFSET_COMMIT -> it.kafkaSays(INVALID_PRODUCER_EPOCH) && namesNoTransaction(it);
            default -> false;
        };
    }

    private static boolean repeatsAnOffset(Tree heartbeat) {
        return heartbeat.list("task_offsets").size() > 1 || heartbeat.list("task_end_offsets").size() > 1;
    }

    private static boolean repeatsOne(List<Tree> settings) {
        return settings.stream().map(each -> each.get("name")).distinct().count() < settings.size();
    }

    private static boolean isRefusedByCoordinator(Difference it) {
        return it.request().get("transactional_id") != null && it.kafkaSays(
                INVALID_TXN_STATE, TRANSACTION_ABORTABLE, INVALID_PRODUCER_EPOCH, INVALID_PRODUCER_ID_MAPPING);
    }

    private static boolean namesNoTransaction(Difference it) {
        return it.request().get("transactional_id") instanceof String id && (id.isEmpty() || id.endsWith("-none"));
    }

    private static List<Rule> topics() {
        return List.of(
                passing("Settings: the synonym for a built-in default",
                        it -> it.at("synonyms") && it.surplus().is("source", DEFAULT_SOURCE)),
                passing("Settings: min.insync.replicas is not set for the cluster",
                        it -> it.theirPart().is("name", "min.insync.replicas") && isFromCluster(it)),
                passing("Settings: CreateTopics responses in the usual spelling", it -> it.in(CREATE_TOPICS)
                        && it.at("value") && spellsAlike(it.kafka(), it.ringmill())),
                parting("Settings: an unknown operation", it -> it.kafkaSays(UNKNOWN_SERVER_ERROR)
                        && it.request().all("resources", "configs").stream()
                                .anyMatch(KnownDifferences::hasUnknownOperation)),
                parting("Settings: appending nothing to a list", it -> it.codes(INVALID_CONFIG, NONE)
                        && settingsFor(it).anyMatch(each -> each.is("config_operation", 2) && each.is("value", ""))));
    }

    private static boolean spellsAlike(Object given, Object shown) {
        var items = Stream.of(String.valueOf(given).toLowerCase(Locale.ROOT).split(",")).map(String::trim).distinct();
        var usual = items.collect(Collectors.joining(","));
        return usual.equals(shown) || (usual + ".0").equals(shown);
    }

    private static boolean isFromCluster(Difference it) {
        return it.surplus().is("source", CLUSTER_SOURCE)
                || it.at("config_source") && it.theirPart().is("config_source", CLUSTER_SOURCE);
    }

    private static boolean hasUnknownOperation(Tree setting) {
        return setting.get("config_operation") instanceof Long operation && operation > 3;
    }

    /** What the request sets for the topic that differs. */
    private static Stream<Tree> settingsFor(Difference it) {
        var name = it.in(CREATE_TOPICS) ? "name" : "resource_name";
        return it.request().all(it.in(CREATE_TOPICS) ? "topics" : "resources").stream()
                .filter(topic -> topic.is(name, it.theirPart().get(name)))
                .flatMap(topic -> topic.all("configs").stream());
    }

    private static List<Rule> producing() {
        return List.of(
                parting("Produce: a partition's first batch must have sequence 0", it -> it.in(PRODUCE)
                        && it.codes(NONE, OUT_OF_ORDER_SEQUENCE_NUMBER) && it.theirPart().is("base_offset", 0)),
                passing("Produce: a gap soon after a refusal is told to retry",
                        it -> it.codes(OUT_OF_ORDER_SEQUENCE_NUMBER, NOT_ENOUGH_REPLICAS)
                                && (it.request().number("note_since_rejection") < 5 || hasRejection(it.theirs().get(0)))),
                parting("Produce: offset deltas must count up",
                        it -> it.codes(NONE, INVALID_RECORD) && hasDefect(it, Batches.Defect.OFFSET_DELTAS)),
                passing("Produce: an unknown codec", it -> hasDefect(it, Batches.Defect.UNKNOWN_CODEC)
                        && it.kafkaSays(UNKNOWN_SERVER_ERROR)
                        && it.ringmillSays(UNSUPPORTED_COMPRESSION_TYPE, MESSAGE_TOO_LARGE)),
                passing("Produce: a stream that cannot be unpacked", it -> hasDefect(it, Batches.Defect.BODY_CUT_SHORT)
                        && it.codes(UNKNOWN_SERVER_ERROR, INVALID_RECORD)),
                passing("Produce: a record's own time is not a retry's log append time",
                        it -> it.at("log_append_time_ms") && it.kafka() instanceof Long time && time != -1),
                passing("DescribeProducers: the time of the last write is the broker's",
                        it -> it.at("last_timestamp") && it.ringmill().equals("now")));
    }

    static boolean hasRejection(Tree produced) {
        return produced.all("responses", "partition_responses").stream().anyMatch(answer ->
                answer.is("error_code", UNKNOWN_TOPIC_OR_PARTITION.code())
                        || answer.is("error_code", UNKNOWN_TOPIC_ID.code()));
    }

    private static boolean hasDefect(Difference it, Batches.Defect defect) {
        var batches = it.request().all("topic_data", "partition_data", "records");
        return batches.stream().anyMatch(each -> each.is("defect", defect));
    }

    private static List<Rule> fetching() {
        return List.of(
                passing("ListOffsets: no offset is before the log's start", KnownDifferences::isBeforeLogStart),
                passing("Fetch: the last stable offset is not before the log's start", it -> it.at("last_stable_offset")
                        && it.ringmill().equals(logStart(it)) && (Long) it.kafka() < (Long) it.ringmill()),
                passing("Fetch: no aborted transactions, as null or as a list", it -> it.at("aborted_transactions")
                        && it.theirPart().all("records").isEmpty() && it.surplus().fields().isEmpty()),
                passing("Fetch: aborted transactions that begin after the last record",
                KnownDifferences::beginsAfterRecords));
    }

    private static boolean isBeforeLogStart(Difference it) {
        return it.in(LIST_OFFSETS) && !it.at("error_code") && it.theirPart().get("offset") instanceof Long offset
                && 0 <= offset && offset < logStart(it);
    }

    private static long logStart(Difference it) {
        if (it.theirPart().has("log_start_offset")) {
            return it.theirPart().number("log_start_offset");
        }
        var earliest = Tree.of("partition_index", it.theirPart().get("partition_index"), "timestamp", -2);
        var name = it.theirs().get(1).get(it.in(FETCH) ? "topic" : "name");
        var topics = List.of(Tree.of("name", name, "partitions", List.of(earliest)));
        var found = it.call().judge().ask(LIST_OFFSETS, 1, Tree.of("replica_id", -1, "topics", topics));
        return found.all("topics", "partitions").get(0).number("offset");
    }

    private static boolean beginsAfterRecords(Difference it) {
        return it.at("aborted_transactions") && it.ringmill() == null
                && it.surplus().get("first_offset") instanceof Long first
                && it.theirPart().all("records").stream().allMatch(batch -> batch.number("last_offset") < first);
    }

    private static List<Rule> groups() {
        return List.of(
                passing("Groups: one that holds nothing does not exist", KnownDifferences::isAboutHollowGroup),
                passing("DescribeGroups: the last assignment outlasts an abandoned generation",
                        it -> it.at("member_assignment") && it.kafka().equals("0x")
                                && !it.theirs().get(1).is("group_state", "Stable")),
                parting("OffsetDelete: subscriptions count at once", it -> it.in(OFFSET_DELETE)
                        && (it.codes(NONE, GROUP_SUBSCRIBED_TO_TOPIC) || it.codes(GROUP_SUBSCRIBED_TO_TOPIC, NONE))
                        && describe(it, it.request().get("group_id")).is("group_state", "PreparingRebalance")),
                passing("KIP-848: a member that waits comes back in 1 s",
                        it -> it.at("heartbeat_interval_ms") && it.ringmill().equals(1000L)),
                passing("KIP-848: an assignment is repeated", it -> it.at("assignment") && it.kafka() == null
                        && it.surplus().all("topic_partitions").equals(it.request().get("note_assigned"))),
                passing("KIP-848: a member that joins again keeps no rack",
                        it -> it.in(CONSUMER_GROUP_DESCRIBE) && it.at("rack_id") && it.ringmill() == null),
                parting("KIP-848: a static member may repeat its first heartbeat",
                        it -> it.codes(UNRELEASED_INSTANCE_ID, NONE) && it.request().is("note_rejoins", true)),
                parting("KIP-848: the previous epoch holds until the next", it -> it.codes(FENCED_MEMBER_EPOCH, NONE)
                        && it.request().is("member_epoch", it.request().get("note_previous_epoch"))));
    }

    private static Tree describe(Difference it, Object group) {
        return it.call().judge().ask(DESCRIBE_GROUPS, 6, Tree.of("groups", List.of(group))).all("groups").get(0);
    }

    /** Kafka has a group that has never had a member and has no offset, and ringmill responses as for none. */
    private static boolean isAboutHollowGroup(Difference it) {
        if (it.in(DELETE_GROUPS)) {
            return it.codes(NONE, GROUP_ID_NOT_FOUND)
                    && it.request().list("note_hollow").contains(it.theirPart().get("group_id"));
        }
        var isMissing = it.ringmillSays(GROUP_ID_NOT_FOUND) || it.codes(UNKNOWN_MEMBER_ID, ILLEGAL_GENERATION)
                || it.at("group_state") && it.ringmill().equals("Dead") || it.in(LIST_GROUPS) && it.ringmill() == null;
        var group = Stream.of(it.surplus(), it.theirPart(), it.request())
                .map(part -> part.get("group_id")).filter(id -> id != null).findFirst();
        return isMissing && group.isPresent() && it.call().judge().isHollow(group.get());
    }

    private static List<Rule> transactions() {
        return List.of(
                passing("Produce: the partition or the coordinator refuses an old epoch", it -> it.in(PRODUCE)
                        && it.at("log_start_offset") && it.request().get("transactional_id") != null
                        && it.ourPart().is("error_code", INVALID_PRODUCER_EPOCH.code())),
                passing("EndTxn: a commit under the epoch that an abort has ended is fenced", it -> it.in(END_TXN)
                        && it.codes(INVALID_TXN_STATE, PRODUCER_FENCED) && it.call().version() >= 5
                        && it.request().is("committed", true) && it.request().is("note_is_behind", true)));
    }
}
