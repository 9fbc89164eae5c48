import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's own client on secured listeners. ../README.md has its command line. */
final class Login {
    private static final int PARTITIONS = 6;

    private Login() {}

    public static void main(String[] args) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "off");
        try (var admin = Admin.create(settings(args[3]))) {
            var info = new ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 8192);
            admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(args[1], info,
                    args[2]))).all().get();
            admin.createTopics(List.of(new NewTopic(args[0], PARTITIONS, (short) 3))).all().get();
        }
        for (String file : Arrays.copyOfRange(args, 3, args.length)) {
            new Thread(() -> System.out.println(Path.of(file).getFileName() + " " + outcome(args[0], file))).start();
        }
    }

    private static Properties settings(String file) throws IOException {
        var settings = new Properties();
        try (var reader = Files.newBufferedReader(Path.of(file))) {
            settings.load(reader);
        }
        return settings;
    }

    private static String outcome(String topic, String file) {
        try {
            return write(topic, settings(file));
        } catch (ExecutionException | IOException | InterruptedException | RuntimeException failure) {
            Throwable cause = failure;
            while (cause.getCause() != null) {
                cause = cause.getCause();
            }
            return cause.getClass().getSimpleName();
        }
    }

    private static String write(String topic, Properties settings) throws ExecutionException, InterruptedException {
        boolean usesSasl = settings.containsKey("sasl.mechanism");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            do {
                for (int partition = 0; partition < PARTITIONS; partition++) {
                    producer.send(new ProducerRecord<>(topic, partition, null, "x")).get();
                }
                Thread.sleep(100);
            } while (usesSasl && total(producer.metrics(), "successful-reauthentication-total") == 0);
            return total(producer.metrics(), "failed-reauthentication-total") > 0 ? "unrenewed" : "written";
        }
    }

    private static double total(Map<MetricName, ? extends Metric> metrics, String name) {
        return metrics.entrySet().stream()
                .filter(metric -> metric.getKey().name().equals(name))
                .mapToDouble(metric -> (Double) metric.getValue().metricValue())
                .sum();
    }
}
