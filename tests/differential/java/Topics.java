import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.apache.kafka.common.Uuid;

/** A scenario's topics. At any time some may not exist, and a request may name those too. */
final class Topics {
    static final int TIMEOUT_MS = 30_000;

    static final class Topic {
        final String name;
        /** Its id when it last existed, or one that never did. */
        Uuid id;
        int partitions;
        /** The broker may have packed its batches, to sizes of its own. */
        boolean repacked;
        boolean hasSettings;

        Topic(String name) {
            this.name = name;
            this.id = new Uuid(1, name.hashCode());
        }
    }

    /** A topic that is created again has other partitions. */
    record Partition(Topic topic, Uuid id, int index) {
        Partition(Topic topic, long index) {
            this(topic, topic.id, (int) index);
        }
    }

    final List<Topic> all;
    private final Context context;

    Topics(Context context, int count) {
        this.context = context;
        this.all = IntStream.range(0, count).mapToObj(number -> new Topic(context.prefix + "t" + number)).toList();
    }

    List<String> names() {
        return all.stream().map(topic -> topic.name).toList();
    }

    void create(Topic topic, List<Tree> settings) {
        context.ask(CREATE_TOPICS, Tree.of("timeout_ms", TIMEOUT_MS, "topics", List.of(Tree.of("name", topic.name,
                "num_partitions", 1 + context.below(3), "replication_factor", 1, "configs", settings))));
        refresh();
    }

    /** Creates one that does not exist, or deletes or widens one that does. */
    void change() {
        var topic = context.pick(all);
        if (topic.partitions == 0) {
            create(topic, List.of());
            return;
        }
        if (context.chance(50)) {
            context.ask(DELETE_TOPICS, Tree.of("timeout_ms", TIMEOUT_MS, "topic_names", List.of(topic.name),
                    "topics", List.of(Tree.of("name", topic.name, "topic_id", Uuid.ZERO_UUID))));
        } else {
            var wider = Tree.of("name", topic.name, "count", topic.partitions + 1);
            context.ask(CREATE_PARTITIONS, Tree.of("timeout_ms", TIMEOUT_MS, "topics", List.of(wider)));
        }
        refresh();
    }

    void refresh() {
        var listed = context.pair.ask(METADATA, 12, Tree.of("allow_auto_topic_creation", false)).all("topics");
        for (var topic : all) {
            topic.partitions = 0;
            listed.stream().filter(it -> it.is("name", topic.name)).forEach(it -> {
                topic.id = (Uuid) it.get("topic_id");
                topic.partitions = it.all("partitions").size();
            });
        }
    }

    /** Different partitions, of which a few do not exist. */
    List<Partition> some(int most) {
        var choices = new ArrayList<Partition>();
        for (var topic : all) {
            IntStream.range(0, topic.partitions).forEach(index -> choices.add(new Partition(topic, index)));
        }
        if (choices.isEmpty() || context.chance(20)) {
            var topic = context.pick(all);
            choices.add(new Partition(topic, context.chance(90) ? topic.partitions : -1));
        }
        return context.some(most, choices);
    }

    /** The usual shape of a request: topics, named by the field {@code name}, with their partitions in {@code list}. */
    static List<Tree> nest(List<Partition> partitions, String name, String list, Function<Partition, Object> each) {
        return partitions.stream().map(Partition::topic).distinct().map(topic -> Tree.of(name, topic.name,
                list, partitions.stream().filter(it -> it.topic() == topic).map(each).toList())).toList();
    }

    /** The same for a request whose later versions go by id. */
    List<Tree> nestWithIds(List<Partition> partitions, String name, String list, Function<Partition, Object> each) {
        return nest(partitions, name, list, each).stream().map(it -> it.with("topic_id", find(it.get(name)).id))
                .toList();
    }

    Topic find(Object nameOrId) {
        return all.stream().filter(it -> it.name.equals(nameOrId) || it.id.equals(nameOrId)).findAny().orElse(null);
    }

    /** The topic that a part of a response is about, or null. */
    Topic of(Tree part) {
        return find(part.has("name") ? part.get("name") : part.has("topic") ? part.get("topic") : part.get("topic_id"));
    }

    void cleanUp() {
        context.pair.cleanUp(DELETE_TOPICS, 5, Tree.of("timeout_ms", TIMEOUT_MS, "topic_names", names()));
    }
}
