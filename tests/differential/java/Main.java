import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Function;
import org.apache.kafka.common.protocol.ApiKeys;

/** Runs scenarios on both brokers: KAFKA_PORT RINGMILL_PORT A..B SCENARIOS TRACE */
final class Main {
    private static final int STEPS = 250;
    private static final Map<String, Function<Context, Scenario>> SCENARIOS = new TreeMap<>(Map.ofEntries(
            Map.entry("topics", TopicScenario::new),
            Map.entry("log", LogScenario::new),
            Map.entry("classic", context -> new GroupScenario(context, 4, 0)),
            Map.entry("consumer", context -> new GroupScenario(context, 0, 4)),
            Map.entry("mixed", context -> new GroupScenario(context, 1, 1)),
            Map.entry("share", ShareGroupScenario::new),
            Map.entry("sharefetch", ShareFetchScenario::new),
            Map.entry("topology", context -> new StreamsScenario(context, 1)),
            Map.entry("streams", context -> new StreamsScenario(context, 2)),
            Map.entry("transactions", TransactionScenario::new),
            Map.entry("users", UserScenario::new)));

    private Main() {}

    public static void main(String[] arguments) {
        var names = arguments[3].equals("all") ? List.copyOf(SCENARIOS.keySet()) : List.of(arguments[3].split(","));
        if (!SCENARIOS.keySet().containsAll(names)) {
            System.err.println("--scenarios takes some of " + SCENARIOS.keySet());
            System.exit(2);
        }
        var brokers = List.of(new Broker("Kafka", Integer.parseInt(arguments[0])),
                new Broker("ringmill", Integer.parseInt(arguments[1])));
        brokers.forEach(Broker::prepare);
        var versions = sharedVersions(brokers);
        var report = new Report(Boolean.parseBoolean(arguments[4]));
        var seeds = arguments[2].split("\\.\\.");
        for (int seed = Integer.parseInt(seeds[0]); seed < Integer.parseInt(seeds[1]); seed++) {
            for (var name : names) {
                var prefix = seed + "-" + name + "-";
                try (var pair = new Pair(brokers, "seed " + seed + ", scenario " + name, prefix, report)) {
                    report.played(play(SCENARIOS.get(name).apply(new Context(pair, prefix, versions))));
                }
            }
        }
        System.exit(report.finish() ? 0 : 1);
    }

    private static boolean play(Scenario scenario) {
        try {
            scenario.begin();
            for (int step = 0; step < STEPS; step++) {
                scenario.step();
            }
            return true;
        } catch (Pair.Diverged diverged) {
            return false;
        } finally {
            scenario.cleanUp();
        }
    }

    private static Map<ApiKeys, List<Integer>> sharedVersions(List<Broker> brokers) {
        var offers = brokers.stream().map(it -> it.ask(ApiKeys.API_VERSIONS, 0, Tree.of()).all("api_keys")).toList();
        var shared = new EnumMap<ApiKeys, List<Integer>>(ApiKeys.class);
        for (var api : ApiKeys.values()) {
            shared.put(api, api.allVersions().stream().map(Short::intValue)
                    .filter(version -> offers.stream().allMatch(offer -> offers(offer, api, version))).toList());
        }
        return shared;
    }

    private static boolean offers(List<Tree> offer, ApiKeys api, int version) {
        return offer.stream().anyMatch(it ->
                it.is("api_key", api.id) && it.number("min_version") <= version && version <= it.number("max_version"));
    }
}
