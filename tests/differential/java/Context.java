import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.apache.kafka.common.protocol.ApiKeys;

/** A scenario's context: the two brokers, its name prefix, and its random choices. */
final class Context {
    final Pair pair;
    final String prefix;
    private final Map<ApiKeys, List<Integer>> versions;
    private final Random random;

    Context(Pair pair, String prefix, Map<ApiKeys, List<Integer>> versions) {
        this.pair = pair;
        this.prefix = prefix;
        this.versions = versions;
        this.random = new Random(prefix.hashCode() * 0x9E3779B97F4A7C15L);
    }

    /** Asks in any version that both serve. */
    Tree ask(ApiKeys api, Tree request) {
        return pair.ask(api, version(api), request);
    }

    int version(ApiKeys api) {
        return version(api, 0, Short.MAX_VALUE);
    }

    int version(ApiKeys api, int least, int most) {
        return pick(versions.get(api).stream().filter(version -> least <= version && version <= most).toList());
    }

    int below(long bound) {
        return random.nextInt((int) bound);
    }

    boolean chance(int percent) {
        return below(100) < percent;
    }

    /** For a step that meets a listed difference after which the scenario cannot go on. */
    boolean dares() {
        return chance(2);
    }

    <T> T pick(List<T> choices) {
        return choices.get(below(choices.size()));
    }

    Object any(Object... choices) {
        return pick(Arrays.asList(choices));
    }

    /** Usually the right value, and occasionally one of the others. */
    Object mostly(Object right, Object first, Object... others) {
        if (!chance(6)) {
            return right;
        }
        int choice = below(others.length + 1);
        return choice == others.length ? first : others[choice];
    }

    /** From one to {@code most} different ones, in any order. */
    <T> List<T> some(int most, List<T> choices) {
        var shuffled = new ArrayList<>(choices);
        Collections.shuffle(shuffled, random);
        return List.copyOf(shuffled.subList(0, Math.min(shuffled.size(), 1 + below(most))));
    }

    <T> List<T> many(int most, Supplier<T> each) {
        return Stream.generate(each).limit(1 + below(most)).toList();
    }

    /** Occasionally repeats the first element. */
    <T> List<T> stutter(List<T> list) {
        return chance(4) ? Stream.concat(list.stream(), list.stream().limit(1)).toList() : list;
    }

    record Option(int weight, Runnable action) {}

    static Option weigh(int weight, Runnable action) {
        return new Option(weight, action);
    }

    void oneOf(Option... options) {
        pick(Stream.of(options).flatMap(it -> Collections.nCopies(it.weight(), it).stream()).toList()).action().run();
    }
}
