import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CountDownLatch;

/** Runs clients until the input ends: HISTORY BOOTSTRAP SEED DELAY_FACTOR CLIENT... */
final class Main {
    private Main() {}

    public static void main(String[] arguments) throws IOException {
        var history = new History(Path.of(arguments[0]));
        var stop = new CountDownLatch(1);
        var delayFactor = Integer.parseInt(arguments[3]);
        for (var client : List.of(arguments).subList(4, arguments.length)) {
            var parts = client.split(",", -1);
            var random = new Random((arguments[2] + " " + parts[1]).hashCode());
            var context = new ClientContext(
                    parts[1], parts[2], parts[3], parts[4], arguments[1], delayFactor, random, history, stop);
            new Thread(() -> act(parts[0], context), context.name()).start();
        }
        System.in.readAllBytes();
        stop.countDown();
    }

    private static void act(String role, ClientContext context) {
        try {
            switch (role) {
                case "producer" -> Writer.produce(context);
                case "member" -> new Member(context).run();
                case "share-member" -> new ShareMember(context).run();
                case "transactor" -> new Transactor(context).run();
                default -> throw new IllegalArgumentException("no such role: " + role);
            }
        } catch (RuntimeException | InterruptedException error) {
            error.printStackTrace();
            context.history().record("Crash", "who", context.name(), "cause", error.toString());
        }
    }
}
