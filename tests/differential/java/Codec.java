import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.protocol.types.Field;
import org.apache.kafka.common.protocol.types.Schema;
import org.apache.kafka.common.protocol.types.Struct;
import org.apache.kafka.common.protocol.types.TaggedFields;
import org.apache.kafka.common.protocol.types.Type;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.utils.Utils;

/** Between trees and bytes, by the schemas in Kafka's client. One tree serves for every version of a request. */
final class Codec {
    /** A field with this prefix is not sent. It tells the rules in {@link KnownDifferences} what the scenario knows. */
    static final String NOTE = "note_";

    private Codec() {}

    /** The request without the fields that this version lacks. */
    static Tree fit(ApiKeys api, int version, Tree request) {
        var known = new TreeSet<String>();
        api.allVersions().forEach(each -> collectNames(api.messageType.requestSchemas()[each], known));
        return (Tree) fit(api.messageType.requestSchemas()[version], request, known);
    }

    private static void collectNames(Type type, Set<String> names) {
        type.arrayElementType().ifPresent(element -> collectNames(element, names));
        if (type instanceof Schema schema) {
            for (var field : schema.fields()) {
                names.add(field.def.name);
                collectNames(field.def.type, names);
            }
        }
    }

    private static Object fit(Type type, Object value, Set<String> known) {
        if (type.isArray() && value instanceof List<?> list) {
            return list.stream().map(each -> fit(type.arrayElementType().orElseThrow(), each, known)).toList();
        }
        if (!(type instanceof Schema schema && value instanceof Tree tree)) {
            return value;
        }
        var fitted = Tree.of();
        tree.fields().forEach((name, inner) -> {
            if (schema.get(name) != null) {
                fitted.fields().put(name, fit(schema.get(name).def.type, inner, known));
            } else if (name.startsWith(NOTE)) {
                fitted.fields().put(name, inner);
            } else if (!known.contains(name)) {
                throw new IllegalArgumentException("no version of the request has the field " + name);
            }
        });
        return fitted;
    }

    static ByteBuffer encode(ApiKeys api, int version, Tree request) {
        var struct = (Struct) lower(api.messageType.requestSchemas()[version], request);
        var bytes = ByteBuffer.allocate(struct.sizeOf());
        struct.writeTo(bytes);
        return bytes.flip();
    }

    /** What is left out is null where it may be, and else empty, false or 0. */
    private static Object lower(Type type, Object value) {
        if (value == null && type.isNullable()) {
            return null;
        } else if (type instanceof TaggedFields) {
            return new TreeMap<Integer, Object>();
        } else if (type.isArray()) {
            var list = value == null ? List.of() : (List<?>) value;
            return list.stream().map(each -> lower(type.arrayElementType().orElseThrow(), each)).toArray();
        } else if (type instanceof Schema schema) {
            var struct = new Struct(schema);
            for (var field : schema.fields()) {
                struct.set(field, lower(field.def.type, ((Tree) value).get(field.def.name)));
            }
            return struct;
        }
        long number = value instanceof Long given ? given : 0;
        return switch (type.toString()) {
            case "INT8" -> (Object) (byte) number;
            case "INT16" -> (Object) (short) number;
            case "UINT16", "INT32" -> (Object) (int) number;
            case "INT64" -> (Object) number;
            case "BOOLEAN" -> Boolean.TRUE.equals(value);
            case "STRING", "COMPACT_STRING" -> value == null ? "" : value;
            case "BYTES", "COMPACT_BYTES" -> ByteBuffer.wrap((byte[]) value);
            default -> value instanceof Tree batch ? MemoryRecords.readableRecords(Batches.encode(batch)) : value;
        };
    }

    /** Kafka's generated reader has the first look, for it is what a client runs, and is stricter about nulls. */
    static Tree decode(ApiKeys api, int version, ByteBuffer bytes) {
        var reader = new ByteBufferAccessor(bytes.duplicate());
        api.messageType.newResponse().read(reader, (short) version);
        var reply = (Tree) raise(api.messageType.responseSchemas()[version].read(bytes));
        return bytes.hasRemaining() ? reply.with("bytes_left_over", bytes.remaining()) : reply;
    }

    private static Object raise(Object value) {
        if (value instanceof Object[] array) {
            return Arrays.stream(array).map(Codec::raise).toList();
        } else if (value instanceof ByteBuffer bytes) {
            return Tree.show(Utils.toArray(bytes));
        } else if (value instanceof MemoryRecords records) {
            return Batches.decode(records);
        }
        if (!(value instanceof Struct struct)) {
            return value;
        }
        var fields = new ArrayList<Object>();
        for (var field : struct.schema().fields()) {
            if (field.def.type instanceof TaggedFields tags) {
                ((Map<?, ?>) struct.get(field)).forEach((tag, inner) -> {
                    var name = tags.fields().getOrDefault(tag, new Field("tag_" + tag, Type.BYTES)).name;
                    fields.addAll(Arrays.asList(name, raise(inner)));
                });
            } else {
                fields.addAll(Arrays.asList(field.def.name, raise(struct.get(field))));
            }
        }
        return Tree.of(fields.toArray());
    }
}
