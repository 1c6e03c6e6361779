import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;

/** What the arguments between two {@code --then} ask for. */
final class Query {
    record Condition(String column, String op, String cell) {}

    final List<Condition> conditions = new ArrayList<>();
    Long snapshot;
    boolean full;
    boolean strict;

    static List<Query> parse(List<String> arguments) {
        List<Query> queries = new ArrayList<>(List.of(new Query()));
        for (Iterator<String> rest = arguments.iterator(); rest.hasNext(); ) {
            Query last = queries.get(queries.size() - 1);
            String option = rest.next();
            switch (option) {
                case "--where" ->
                        last.conditions.add(new Condition(rest.next(), rest.next(), rest.next()));
                case "--snapshot" -> last.snapshot = Long.valueOf(rest.next());
                case "--full" -> last.full = true;
                case "--strict" -> last.strict = true;
                case "--then" -> queries.add(new Query());
                default -> throw new IllegalArgumentException("unknown option " + option);
            }
        }
        return queries;
    }
}
