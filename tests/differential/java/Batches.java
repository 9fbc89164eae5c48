import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.zip.CRC32C;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.internal.DefaultRecord;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.utils.Utils;
import org.apache.kafka.common.utils.internals.ByteBufferOutputStream;

/** Record batches as trees. The header is written here, because Kafka's builder cannot be made to get it wrong. */
final class Batches {
    static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    private static final int HEADER_BYTES = 61;
    private static final int LENGTH_END = 12;
    private static final int CRC_AT = 17;
    private static final int CRC_END = 21;

    /** One thing that is unusual about a batch. Not each is a reason to refuse it. */
    enum Defect {
        CRC, MAGIC, CUT_SHORT, TRAILING_BYTES, TWO_BATCHES, NO_BYTES, NO_RECORDS, COUNT_TOO_HIGH, COUNT_TOO_LOW,
        LAST_OFFSET_DELTA, OFFSET_DELTAS, BASE_OFFSET, LEADER_EPOCH, CONTROL, LOG_APPEND_TIME, MAX_TIMESTAMP_UNSET,
        MAX_TIMESTAMP_TOO_HIGH, UNKNOWN_CODEC, BODY_CUT_SHORT
    }

    private Batches() {}

    static ByteBuffer encode(Tree batch) {
        var defect = (Defect) batch.get("defect");
        var records = defect == Defect.NO_RECORDS ? List.<Tree>of() : batch.all("records");
        long firstTime = batch.all("records").get(0).number("timestamp");
        long maxTime = records.stream().mapToLong(each -> each.number("timestamp")).max().orElse(-1);
        int count = records.size() + (defect == Defect.COUNT_TOO_HIGH ? 1 : defect == Defect.COUNT_TOO_LOW ? -1 : 0);
        int attributes = (defect == Defect.UNKNOWN_CODEC ? 6 : CODECS.indexOf(batch.text("codec")))
                | (defect == Defect.LOG_APPEND_TIME ? 8 : 0)
                | (batch.is("transactional", true) ? 16 : 0)
                | (defect == Defect.CONTROL ? 32 : 0);
        var body = pack(batch.text("codec"), records, firstTime, defect == Defect.OFFSET_DELTAS ? 2 : 1);
        body.limit(defect == Defect.BODY_CUT_SHORT ? body.limit() / 2 : body.limit());

        var bytes = ByteBuffer.allocate(HEADER_BYTES + body.remaining());
        bytes.putLong(defect == Defect.BASE_OFFSET ? 7 : 0).putInt(bytes.capacity() - LENGTH_END);
        bytes.putInt(defect == Defect.LEADER_EPOCH ? 77 : -1).put((byte) (defect == Defect.MAGIC ? 3 : 2)).putInt(0);
        bytes.putShort((short) attributes).putInt(defect == Defect.LAST_OFFSET_DELTA ? count : count - 1);
        bytes.putLong(firstTime);
        bytes.putLong(defect == Defect.MAX_TIMESTAMP_UNSET ? -1
                : maxTime + (defect == Defect.MAX_TIMESTAMP_TOO_HIGH ? 99 : 0));
        bytes.putLong(batch.number("producer_id")).putShort((short) batch.number("producer_epoch"));
        bytes.putInt((int) batch.number("sequence")).putInt(count).put(body);
        var crc = new CRC32C();
        crc.update(bytes.array(), CRC_END, bytes.capacity() - CRC_END);
        bytes.putInt(CRC_AT, (int) crc.getValue() + (defect == Defect.CRC ? 1 : 0));
        return frame(bytes.array(), defect);
    }

    private static ByteBuffer frame(byte[] batch, Defect defect) {
        if (defect == Defect.TWO_BATCHES) {
            return ByteBuffer.allocate(2 * batch.length).put(batch).put(batch).flip();
        }
        int length = batch.length + (defect == Defect.CUT_SHORT ? -3 : defect == Defect.TRAILING_BYTES ? 3 : 0);
        return ByteBuffer.wrap(Arrays.copyOf(batch, defect == Defect.NO_BYTES ? 0 : length));
    }

    private static ByteBuffer pack(String codec, List<Tree> records, long firstTime, int offsetStep) {
        var packed = new ByteBufferOutputStream(256);
        try (var out = new DataOutputStream(Compression.of(codec).build().wrapForOutput(packed, (byte) 2))) {
            for (int i = 0; i < records.size(); i++) {
                var record = records.get(i);
                var headers = record.list("headers").stream()
                        .map(name -> new RecordHeader((String) name, bytes(record.text("key"), 0)))
                        .toArray(Header[]::new);
                var value = bytes(record.text("value"), (int) record.number("padding"));
                long timeDelta = record.number("timestamp") - firstTime;
                DefaultRecord.writeTo(out, i * offsetStep, timeDelta, Utils.wrapNullable(bytes(record.text("key"), 0)),
                        Utils.wrapNullable(value), headers);
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return packed.buffer().flip();
    }

    private static byte[] bytes(String text, int padding) {
        return text == null ? null : (text + " ".repeat(padding)).getBytes(StandardCharsets.UTF_8);
    }

    /** The whole batches. Like a client, this drops one that a fetch's limit has cut short. */
    static List<Tree> decode(MemoryRecords fetched) {
        var batches = new ArrayList<Tree>();
        for (var batch : fetched.batches()) {
            var records = new ArrayList<Tree>();
            for (var record : batch) {
                var headers = Arrays.stream(record.headers()).map(it -> it.key() + "=" + Tree.show(it.value()));
                records.add(Tree.of("offset", record.offset(), "timestamp", record.timestamp(),
                        "key", show(record.key()), "value", show(record.value()),
                        "headers", headers.toList().toString()));
            }
            batches.add(Tree.of("base_offset", batch.baseOffset(), "last_offset", batch.lastOffset(),
                    "leader_epoch", batch.partitionLeaderEpoch(), "crc_is_valid", batch.isValid(),
                    "codec", batch.compressionType().name, "timestamp_type", batch.timestampType().name,
                    "max_timestamp", batch.maxTimestamp(), "producer_id", batch.producerId(),
                    "producer_epoch", batch.producerEpoch(), "sequence", batch.baseSequence(),
                    "transactional", batch.isTransactional(), "control", batch.isControlBatch(), "records", records));
        }
        return batches;
    }

    private static String show(ByteBuffer bytes) {
        if (bytes == null) {
            return null;
        }
        var text = Utils.utf8(bytes);
        var bare = text.stripTrailing();
        return text.startsWith("\0") ? Tree.show(Utils.toArray(bytes)) : bare + "+" + (text.length() - bare.length());
    }
}
