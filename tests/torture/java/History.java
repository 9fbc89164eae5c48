import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.zip.CRC32;
import org.apache.kafka.clients.consumer.ConsumerRecord;

/** Writes the events that ../history.py defines. */
final class History {
    private final ObjectMapper json = new ObjectMapper();
    private final OutputStream file;

    History(Path path) throws IOException {
        file = Files.newOutputStream(path);
    }

    /** On Linux, nanoTime is the monotonic clock. */
    static double now() {
        return System.nanoTime() / 1e9;
    }

    /** Takes names and values in turn, and returns the event's time. */
    synchronized double record(String event, Object... fields) {
        var time = now();
        var line = new LinkedHashMap<Object, Object>();
        line.put("event", event);
        line.put("time", time);
        for (int i = 0; i < fields.length; i += 2) {
            line.put(fields[i], fields[i + 1]);
        }
        try {
            file.write((json.writeValueAsString(line) + "\n").getBytes(StandardCharsets.UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return time;
    }

    static String valueOf(ConsumerRecord<byte[], byte[]> record) {
        var serial = record.headers().lastHeader("serial");
        return valueOf(serial == null ? new byte[0] : serial.value(), record.key(), record.value());
    }

    static String valueOf(byte[] serial, byte[] key, byte[] payload) {
        var crc = new CRC32();
        for (var part : new byte[][] {key, payload}) {
            if (part != null) {
                crc.update(part);
            }
        }
        return new String(serial, StandardCharsets.UTF_8) + "#" + Long.toHexString(crc.getValue());
    }
}
