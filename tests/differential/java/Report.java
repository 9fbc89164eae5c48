import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.kafka.common.protocol.Errors;

/** Prints differences as they are found, and at the end what was compared. */
final class Report {
    private static final class Coverage {
        long requests;
        final Set<Integer> versions = new TreeSet<>();
        final Set<Long> codes = new TreeSet<>();
    }

    private final boolean traces;
    private final Map<String, Coverage> apis = new TreeMap<>();
    private final Map<String, Integer> listed = new TreeMap<>();
    private int failures;
    private int scenarios;
    private int scenariosCutShort;

    Report(boolean traces) {
        this.traces = traces;
        listed.put(KnownDifferences.EPOCHS_GO_ON, 0);
        KnownDifferences.RULES.forEach(rule -> listed.put(rule.name(), 0));
    }

    void trace(String title, Call call, Object reply) {
        if (traces) {
            System.out.printf("%s, step %d: %s%n    -> %s%n", title, call.step(), call, reply);
        }
    }

    void compared(Call call, Tree reply) {
        var coverage = apis.computeIfAbsent(call.api().name, name -> new Coverage());
        coverage.requests++;
        coverage.versions.add(call.version());
        collectCodes(reply, coverage.codes);
    }

    private static void collectCodes(Tree tree, Set<Long> codes) {
        for (var name : tree.fields().keySet()) {
            for (var value : tree.list(name)) {
                if (value instanceof Tree inner) {
                    collectCodes(inner, codes);
                } else if (name.endsWith("error_code") && !value.equals((long) Errors.NONE.code())) {
                    codes.add((Long) value);
                }
            }
        }
    }

    void count(String rule, int times) {
        listed.merge(rule, times, Integer::sum);
    }

    void played(boolean toItsEnd) {
        scenarios++;
        scenariosCutShort += toItsEnd ? 0 : 1;
    }

    void fail(String title, Call call, List<Difference> differences, Tree kafka, Tree ringmill) {
        failures++;
        System.out.printf("DIFFERENCE in %s, step %d%n", title, call.step());
        differences.forEach(difference -> System.out.println("  * " + difference));
        System.out.printf("  request:  %s%n  Kafka:    %s%n  ringmill: %s%n%n", call, kafka, ringmill);
    }

    /** Returns whether the run has passed. */
    boolean finish() {
        System.out.printf("%-30s %8s %8s  %s%n", "request", "compared", "versions", "error codes that were met");
        apis.forEach((name, it) ->
                System.out.printf("%-30s %8d %8d  %s%n", name, it.requests, it.versions.size(), it.codes));
        System.out.printf("%n%8s  listed difference%n", "fields");
        listed.forEach((name, times) -> System.out.printf("%8d  %s%n", times, name));
        System.out.printf(
                "%n%d requests of %d APIs in %d versions; %d scenarios, of which a difference ended %d early%n",
                apis.values().stream().mapToLong(it -> it.requests).sum(), apis.size(),
                apis.values().stream().mapToInt(it -> it.versions.size()).sum(), scenarios, scenariosCutShort);
        System.out.printf("%d responses with a difference that is not listed%n", failures);
        return failures == 0;
    }
}
