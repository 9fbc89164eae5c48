import static org.apache.kafka.common.protocol.ApiKeys.*;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;

/** Quotas and SCRAM users. Every rate is too high to throttle the run. */
final class UserScenario implements Scenario {
    private static final List<String> TYPES = List.of("user", "client-id");
    private static final List<String> RATES = List.of("producer_byte_rate", "consumer_byte_rate");
    private static final List<String> NAMES = List.of("alice", "bob", "a b/c=d");

    private final Context context;

    UserScenario(Context context) {
        this.context = context;
    }

    @Override
    public void begin() {
        alterQuotas();
        alterUsers();
    }

    @Override
    public void step() {
        context.oneOf(Context.weigh(1, this::alterQuotas), Context.weigh(5, this::describeQuotas),
                Context.weigh(1, this::alterUsers), Context.weigh(3, this::describeUsers));
    }

    private Object name() {
        return context.mostly(context.pick(NAMES), "");
    }

    private Tree alteration() {
        var entity = context.some(2, TYPES).stream().map(type ->
                Tree.of("entity_type", context.mostly(type, type + "s"),
                        "entity_name", context.chance(25) ? null : name()));
        var changes = context.stutter(context.some(2, RATES)).stream().map(key -> Tree.of("key",
                context.mostly(key, "rate"),
                "value", context.mostly(1e9 + context.below(9), 0.0, -1.0, 1e9 + 0.5, 1e19), "remove",
                context.chance(25)));
        return Tree.of("entity", context.mostly(entity.toList(), List.of()), "ops", changes.toList());
    }

    private void alterQuotas() {
        var entries = context.many(2, this::alteration);
        // Kafka refuses an entity that is named twice, but has made its first change by then.
        var isRepeated = entries.stream().map(it -> Set.copyOf(it.list("entity"))).distinct().count() < entries.size();
        context.ask(ALTER_CLIENT_QUOTAS, Tree.of("entries", entries, "validate_only", context.chance(15)
                || isRepeated));
    }

    private void describeQuotas() {
        var components = context.stutter(context.some(2, TYPES)).stream().map(type -> {
            int match = context.below(3);
            return Tree.of("entity_type", context.mostly(type, "nobody", "", "ip"), "match_type",
                    context.mostly(match, 3),
                    "match", context.mostly(match == 0 ? name() : null, null, "alice"));
        });
        context.ask(DESCRIBE_CLIENT_QUOTAS,
                Tree.of("components", context.chance(15) ? List.of() : components.toList(), "strict",
                context.chance(50)));
    }

    private void alterUsers() {
        var deletions = new ArrayList<Tree>();
        var upsertions = new ArrayList<Tree>();
        for (var name : context.many(2, this::name)) {
            int mechanism = 1 + context.below(2);
            var user = Tree.of("name", name, "mechanism", context.mostly(mechanism, 0, 3));
            if (context.chance(30)) {
                deletions.add(user);
            } else {
                upsertions.add(user.with("iterations", context.mostly(context.any(4096, 8192, 16384), 4095, 16385, 0,
                        -1),
                        "salt", new byte[] {1, 2, 3}, "salted_password", new byte[32 * mechanism]));
            }
        }
        context.ask(ALTER_USER_SCRAM_CREDENTIALS, Tree.of("deletions", deletions, "upsertions", upsertions));
    }

    private void describeUsers() {
        var users = context.chance(75) ? context.many(2, () -> Tree.of("name", name())) : context.any(null, List.of());
        context.ask(DESCRIBE_USER_SCRAM_CREDENTIALS, Tree.of("users", users));
    }

    @Override
    public void cleanUp() {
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
        context.pair.cleanUp(ALTER_CLIENT_QUOTAS, 1, Tree.of("entries", entries));
        for (var mechanism : List.of(1, 2)) {
            var deletions = NAMES.stream().map(name -> Tree.of("name", name, "mechanism", mechanism)).toList();
            context.pair.cleanUp(ALTER_USER_SCRAM_CREDENTIALS, 0, Tree.of("deletions", deletions));
        }
    }
}
