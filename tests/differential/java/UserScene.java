import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;

/** Quotas and SCRAM users. Every rate is too high to throttle the run. */
final class UserScene implements Scene {
    private static final List<String> TYPES = List.of("user", "client-id");
    private static final List<String> RATES = List.of("producer_byte_rate", "consumer_byte_rate");
    private static final List<String> NAMES = List.of("alice", "bob", "a b/c=d");

    private final Stage stage;

    UserScene(Stage stage) {
        this.stage = stage;
    }

    @Override
    public void begin() {
        alterQuotas();
        alterUsers();
    }

    @Override
    public void step() {
        stage.oneOf(Stage.weigh(1, this::alterQuotas), Stage.weigh(5, this::describeQuotas),
                Stage.weigh(1, this::alterUsers), Stage.weigh(3, this::describeUsers));
    }

    private Object name() {
        return stage.mostly(stage.pick(NAMES), "");
    }

    private Tree alteration() {
        var entity = stage.some(2, TYPES).stream().map(type ->
                Tree.of("entity_type", stage.mostly(type, type + "s"),
                        "entity_name", stage.chance(25) ? null : name()));
        var changes = stage.stutter(stage.some(2, RATES)).stream().map(key -> Tree.of("key", stage.mostly(key, "rate"),
                "value", stage.mostly(1e9 + stage.below(9), 0.0, -1.0, 1e9 + 0.5, 1e19), "remove", stage.chance(25)));
        return Tree.of("entity", stage.mostly(entity.toList(), List.of()), "ops", changes.toList());
    }

    private void alterQuotas() {
        var entries = stage.many(2, this::alteration);
        // Kafka refuses an entity that is named twice, but has made its first change by then.
        var isRepeated = entries.stream().map(it -> Set.copyOf(it.list("entity"))).distinct().count() < entries.size();
        stage.ask(ALTER_CLIENT_QUOTAS, Tree.of("entries", entries, "validate_only", stage.chance(15) || isRepeated));
    }

    private void describeQuotas() {
        var components = stage.stutter(stage.some(2, TYPES)).stream().map(type -> {
            int match = stage.below(3);
            return Tree.of("entity_type", stage.mostly(type, "nobody", "", "ip"), "match_type", stage.mostly(match, 3),
                    "match", stage.mostly(match == 0 ? name() : null, null, "alice"));
        });
        stage.ask(DESCRIBE_CLIENT_QUOTAS,
                Tree.of("components", stage.chance(15) ? List.of() : components.toList(), "strict", stage.chance(50)));
    }

    private void alterUsers() {
        var deletions = new ArrayList<Tree>();
        var upsertions = new ArrayList<Tree>();
        for (var name : stage.many(2, this::name)) {
            int mechanism = 1 + stage.below(2);
            var user = Tree.of("name", name, "mechanism", stage.mostly(mechanism, 0, 3));
            if (stage.chance(30)) {
                deletions.add(user);
            } else {
                upsertions.add(user.with("iterations", stage.mostly(stage.any(4096, 8192, 16384), 4095, 16385, 0, -1),
                        "salt", new byte[] {1, 2, 3}, "salted_password", new byte[32 * mechanism]));
            }
        }
        stage.ask(ALTER_USER_SCRAM_CREDENTIALS, Tree.of("deletions", deletions, "upsertions", upsertions));
    }

    private void describeUsers() {
        var users = stage.chance(75) ? stage.many(2, () -> Tree.of("name", name())) : stage.any(null, List.of());
        stage.ask(DESCRIBE_USER_SCRAM_CREDENTIALS, Tree.of("users", users));
    }

    @Override
    public void tidy() {
        var names = Stream.concat(NAMES.stream(), Arrays.asList(null, "").stream()).toList();
        var entities = new ArrayList<List<Tree>>();
        for (var name : names) {
            var user = Tree.of("entity_type", "user", "entity_name", name);
            var client = user.with("entity_type", "client-id");
            entities.addAll(List.of(List.of(user), List.of(client)));
            names.forEach(other -> entities.add(List.of(user, client.with("entity_name", other))));
        }
        var removals = RATES.stream().map(key -> Tree.of("key", key, "value", 0.0, "remove", true)).toList();
        var entries = entities.stream().map(entity -> Tree.of("entity", entity, "ops", removals)).toList();
        stage.pair.tidy(ALTER_CLIENT_QUOTAS, 1, Tree.of("entries", entries));
        for (var mechanism : List.of(1, 2)) {
            var deletions = NAMES.stream().map(name -> Tree.of("name", name, "mechanism", mechanism)).toList();
            stage.pair.tidy(ALTER_USER_SCRAM_CREDENTIALS, 0, Tree.of("deletions", deletions));
        }
    }
}
