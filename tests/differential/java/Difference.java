import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Objects;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Errors;

/**
 * A field in which two responses differ. {@code path} leads to it, and {@code theirs} and {@code ours} are the parts of
 * Kafka's response and ringmill's that the path goes through. A list's element that one lacks is null there.
 */
record Difference(Call call, String path, List<Tree> theirs, List<Tree> ours, Object kafka, Object ringmill) {
    /** What pairs the elements of two lists. */
    private static final List<String> KEYS = List.of("name", "topic", "index", "partition", "partition_index",
            "partition_id", "last_offset", "offset", "first_offset", "group_id", "member_id", "transactional_id",
            "resource_name", "user", "entity", "key", "source", "batch_index", "topic_name", "subtopology_id",
            "status_code", "user_endpoint");

    static List<Difference> between(Call call, Tree kafka, Tree ringmill) {
        var found = new ArrayList<Difference>();
        new Difference(call, "", List.of(), List.of(), kafka, ringmill).narrow(found);
        return found;
    }

    private void narrow(List<Difference> found) {
        if (Objects.equals(kafka, ringmill)) {
            return;
        }
        if (kafka instanceof Tree left && ringmill instanceof Tree right) {
            var names = new LinkedHashSet<>(left.fields().keySet());
            names.addAll(right.fields().keySet());
            // Under another error, or without a response, the other fields mean nothing.
            var decisive = List.of("connection", "error_code").stream()
                    .filter(name -> !Objects.equals(left.get(name), right.get(name))).findFirst();
            for (var name : decisive.map(List::of).orElse(List.copyOf(names))) {
                var inner = path.isEmpty() ? name : path + "." + name;
                new Difference(call, inner, plus(theirs, left), plus(ours, right), left.get(name), right.get(name))
                        .narrow(found);
            }
        } else if (kafka instanceof List<?> left && ringmill instanceof List<?> right) {
            var unpaired = new ArrayList<Object>(right);
            for (var element : left) {
                var partner = unpaired.stream().filter(each -> key(each).equals(key(element))).findFirst();
                partner.ifPresent(unpaired::remove);
                new Difference(call, path, theirs, ours, element, partner.orElse(null)).narrow(found);
            }
            unpaired.forEach(element -> found.add(new Difference(call, path, theirs, ours, null, element)));
        } else {
            found.add(this);
        }
    }

    private static Object key(Object element) {
        if (!(element instanceof Tree tree)) {
            return element;
        }
        var names = KEYS.stream().filter(name -> tree.get(name) != null).limit(tree.has("source") ? 2 : 1).toList();
        return (names.isEmpty() ? List.of("topic_id", "producer_id") : names).stream().map(tree::get).toList();
    }

    private static List<Tree> plus(List<Tree> trees, Tree last) {
        var longer = new ArrayList<>(trees);
        longer.add(last);
        return longer;
    }

    Tree request() {
        return call.request();
    }

    /** The part of Kafka's response that holds the field. */
    Tree theirPart() {
        return theirs.get(theirs.size() - 1);
    }

    Tree ourPart() {
        return ours.get(ours.size() - 1);
    }

    /** The list's element that only one answer has, or else an empty tree. */
    Tree surplus() {
        return (kafka == null ? ringmill : ringmill == null ? kafka : null) instanceof Tree tree ? tree : Tree.of();
    }

    boolean in(ApiKeys... apis) {
        return List.of(apis).contains(call.api());
    }

    boolean at(String field) {
        return path.equals(field) || path.endsWith("." + field);
    }

    boolean codes(Errors theirs, Errors ours) {
        return kafkaSays(theirs) && ringmillSays(ours);
    }

    boolean kafkaSays(Errors... any) {
        return isOneOf(kafka, any);
    }

    boolean ringmillSays(Errors... any) {
        return isOneOf(ringmill, any);
    }

    private boolean isOneOf(Object code, Errors... errors) {
        return path.endsWith("error_code") && List.of(errors).contains(error(code));
    }

    private static Errors error(Object code) {
        return Errors.forCode(((Long) code).shortValue());
    }

    @Override
    public String toString() {
        return call.api().name + " " + path + ": Kafka " + show(kafka) + ", ringmill " + show(ringmill);
    }

    private String show(Object value) {
        return path.endsWith("error_code") && value != null ? error(value).name() : Tree.show(value);
    }
}
