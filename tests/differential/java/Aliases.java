import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BiFunction;
import java.util.regex.Pattern;
import org.apache.kafka.common.Uuid;

/**
 * Hides what one broker is free to choose, for the length of a scenario. Each id that it hands out is known by an
 * alias, numbered in the order of appearance, so a response must still name the right topic, producer, member or
 * session.
 */
final class Aliases {
    /** Free-text fields, and the broker's addresses and paths. */
    private static final Set<String> LEFT_OUT = Set.of("error_message", "batch_index_error_message", "documentation",
            "acknowledge_error_message", "port", "cluster_id", "log_dir", "total_bytes", "usable_bytes",
            "status_detail", "endpoint_information_epoch");
    private static final Set<String> CLOCKS = Set.of(
            "timestamp", "max_timestamp", "last_timestamp", "log_append_time_ms", "transaction_start_time_ms");
    private static final Set<String> EPOCHS = Set.of(
            "leader_epoch", "current_leader_epoch", "last_fetched_epoch", "epoch");
    private static final Map<String, String> KINDS = Map.of("topic_id", "topic", "session_id", "session",
            "member_id", "member", "leader", "member", "producer_id", "producer", "producer_id_filters", "producer",
            "v3_and_below_producer_id", "producer");
    private static final Pattern NAME_IN_SCENARIO = Pattern.compile("\\d+-[a-z]+-.*");
    /** ringmill keeps this state with the groups. */
    private static final String KAFKAS_SHARE_TOPIC = "__share_group_state";

    private record Id(String kind, Object value) {}

    private final String prefix;
    private final long began = System.currentTimeMillis();
    private final Map<Id, Object> aliases = new HashMap<>();
    private final Map<Id, Object> originals = new HashMap<>();
    /** By a topic's name and by its id. */
    private final Map<Object, Long> firstEpochs = new HashMap<>();

    Aliases(String prefix) {
        this.prefix = prefix;
    }

    /** Takes a Metadata answer. Returns how many new topics have a first leader epoch other than 0. */
    int learnEpochs(Tree metadata) {
        int shifted = 0;
        for (var topic : metadata.all("topics")) {
            long epoch = topic.all("partitions").get(0).number("leader_epoch");
            shifted += firstEpochs.putIfAbsent(topic.get("topic_id"), epoch) == null && epoch != 0 ? 1 : 0;
            firstEpochs.put(topic.get("name"), firstEpochs.get(topic.get("topic_id")));
        }
        return shifted;
    }

    /** The request in this broker's terms. */
    Tree reveal(Tree request) {
        var revealed = (Tree) map("", request, (name, value) -> {
            if (!KINDS.containsKey(name) || isNone(name, value)) {
                return value;
            }
            var id = new Id(KINDS.get(name), value);
            if (originals.putIfAbsent(id, value) == null) {
                // The scenario has made it up, so it stands for itself.
                aliases.put(id, value);
            }
            return originals.get(id);
        });
        return (Tree) shiftEpochs("", revealed, 0, 1);
    }

    /**
     * The answer in the scenario's terms, with every list sorted, and without what other scenarios have left behind.
     */
    Tree hide(Tree reply) {
        return (Tree) map("", sort(shiftEpochs("", reply, 0, -1)), (name, value) -> hide(name, value, true));
    }

    private Object hide(String name, Object value, boolean learns) {
        if (LEFT_OUT.contains(name)) {
            return "...";
        } else if (CLOCKS.contains(name)) {
            return (Long) value >= began - 1000 && (Long) value <= System.currentTimeMillis() + 1000 ? "now" : value;
        } else if (!KINDS.containsKey(name) || isNone(name, value)) {
            return value;
        }
        var id = new Id(KINDS.get(name), value);
        if (learns && !aliases.containsKey(id)) {
            long number = 1000 + aliases.size();
            Object alias = value instanceof Uuid ? new Uuid(0, number) : value instanceof Long ? number : "m" + number;
            aliases.put(id, alias);
            originals.put(new Id(id.kind(), alias), value);
        }
        return aliases.get(id);
    }

    private static boolean isNone(String name, Object value) {
        return value == null || value.equals("") || value.equals(Uuid.ZERO_UUID)
                || value.equals(name.equals("session_id") ? 0L : -1L);
    }

    /** Ids that have no alias yet do not count, so both brokers' get theirs in the same order. */
    private Object sort(Object value) {
        if (value instanceof List<?> list) {
            Comparator<Object> order = Comparator.comparing(
                    each -> Tree.show(map("", each, (name, leaf) -> hide(name, leaf, false))));
            return list.stream().filter(each -> !isForeign(each)).map(this::sort).sorted(order).toList();
        }
        if (!(value instanceof Tree tree)) {
            return value;
        }
        var sorted = Tree.of();
        tree.fields().forEach((name, inner) -> sorted.fields().put(name, name.equals("records") ? inner : sort(inner)));
        return sorted;
    }

    private boolean isForeign(Object element) {
        return element instanceof Tree tree && tree.fields().values().stream().anyMatch(value ->
                value instanceof String name && NAME_IN_SCENARIO.matcher(name).matches() && !name.startsWith(prefix)
                        || KAFKAS_SHARE_TOPIC.equals(value));
    }

    private Object shiftEpochs(String name, Object value, long first, int sign) {
        if (value instanceof List<?> list) {
            return list.stream().map(each -> shiftEpochs(name, each, first, sign)).toList();
        }
        if (!(value instanceof Tree tree)) {
            return EPOCHS.contains(name) && (Long) value >= 0 ? (Object) ((Long) value + sign * first) : value;
        }
        long own = List.of("topic_id", "name", "topic").stream()
                .map(tree::get).filter(firstEpochs::containsKey).map(firstEpochs::get).findFirst().orElse(first);
        var shifted = Tree.of();
        tree.fields().forEach((field, inner) -> shifted.fields().put(field, shiftEpochs(field, inner, own, sign)));
        return shifted;
    }

    private static Object map(String name, Object value, BiFunction<String, Object, Object> leaf) {
        if (value instanceof List<?> list) {
            return list.stream().map(each -> map(name, each, leaf)).toList();
        }
        if (!(value instanceof Tree tree)) {
            return leaf.apply(name, value);
        }
        var mapped = Tree.of();
        tree.fields().forEach((field, inner) -> mapped.fields().put(field, map(field, inner, leaf)));
        return mapped;
    }
}
