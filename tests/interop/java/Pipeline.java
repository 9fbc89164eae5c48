import java.time.Duration;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Scanner;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.TimeWindows;

/** The exactly-once applications behind the command line of ../README.md. */
final class Pipeline {
    private static final Scanner INPUT = new Scanner(System.in);
    private static String lastSent = "";

    private Pipeline() {}

    public static void main(String[] args) {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "error");
        switch (args[0]) {
            case "shout" -> ExactlyOnce.run(args[1], "shouter", args[2], args[3], Pipeline::shout);
            case "count" -> count(args[1], args[2], args[3], args[4], args[5]);
            default -> throw new IllegalArgumentException("expected shout or count");
        }
    }

    private static String shout(String value) {
        pauseAfter(lastSent);
        lastSent = value.toUpperCase(Locale.ROOT);
        return lastSent;
    }

    /** Grouping by value takes a repartition. With no cache, every record gives one new count. */
    private static void count(String bootstrap, String from, String to, String directory, String protocol) {
        var builder = new StreamsBuilder();
        var counts = builder.<String, String>stream(from)
                .groupBy((key, word) -> word)
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
                .count()
                .toStream()
                .mapValues((word, count) -> word.key() + "/" + word.window().start() + "/" + count)
                .selectKey((word, line) -> word.key());
        counts.to(to);
        counts.foreach((word, line) -> pauseAfter(line));
        var settings = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", bootstrap,
                "application.id", from + "-to-" + to,
                "group.protocol", protocol,
                "processing.guarantee", "exactly_once_v2",
                // A pause lasts while nodes are killed and started.
                "transaction.timeout.ms", 90_000,
                "statestore.cache.max.bytes", 0,
                "state.dir", directory,
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class));
        // A streams group refuses a static member's successor until the session of the killed one has ended.
        if (protocol.equals("classic")) {
            settings.put("group.instance.id", "counter");
        }
        var streams = new KafkaStreams(builder.build(), new StreamsConfig(settings));
        streams.setUncaughtExceptionHandler(failure -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
            throw new AssertionError("halt does not return");
        });
        streams.start();
    }

    private static void pauseAfter(String sent) {
        if (sent.startsWith("!")) {
            System.out.println(sent);
            if (INPUT.hasNextLine()) {
                INPUT.nextLine();
            }
        }
    }
}
