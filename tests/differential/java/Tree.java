import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** A message, or a part of one, under the field names of Kafka's schemas. Every integer is a Long. */
record Tree(Map<String, Object> fields) {
    static Tree of(Object... namesAndValues) {
        return new Tree(new LinkedHashMap<>()).with(namesAndValues);
    }

    /** A copy in which these fields are set. */
    Tree with(Object... namesAndValues) {
        var copy = new LinkedHashMap<>(fields);
        for (int i = 0; i < namesAndValues.length; i += 2) {
            copy.put((String) namesAndValues[i], widen(namesAndValues[i + 1]));
        }
        return new Tree(copy);
    }

    private static Object widen(Object value) {
        if (value instanceof List<?> list) {
            return list.stream().map(Tree::widen).toList();
        }
        return value instanceof Number number && !(value instanceof Double) ? (Object) number.longValue() : value;
    }

    boolean has(String name) {
        return fields.containsKey(name);
    }

    Object get(String name) {
        return fields.get(name);
    }

    boolean is(String name, Object value) {
        return widen(value).equals(get(name));
    }

    long number(String name) {
        return (Long) get(name);
    }

    String text(String name) {
        return (String) get(name);
    }

    /** Whether this has an error code, and that is 0. */
    boolean succeeded() {
        return is("error_code", 0);
    }

    /** The trees at the end of a path of fields, through any lists on the way. */
    List<Tree> all(String... path) {
        List<Tree> found = List.of(this);
        for (var name : path) {
            found = found.stream().flatMap(tree -> tree.list(name).stream()).map(Tree.class::cast).toList();
        }
        return found;
    }

    List<?> list(String name) {
        var value = get(name);
        return value instanceof List<?> list ? list : value == null ? List.of() : List.of(value);
    }

    static String show(Object value) {
        if (value instanceof List<?> list) {
            return list.stream().map(Tree::show).collect(Collectors.joining(", ", "[", "]"));
        }
        if (value instanceof byte[] bytes) {
            return "0x" + HexFormat.of().formatHex(bytes);
        }
        return value instanceof String ? "\"" + value + "\"" : String.valueOf(value);
    }

    @Override
    public String toString() {
        return fields.entrySet().stream()
                .map(field -> field.getKey() + "=" + show(field.getValue()))
                .collect(Collectors.joining(" ", "{", "}"));
    }
}
