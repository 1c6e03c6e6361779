import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.options.Options;
import org.apache.paimon.table.FileStoreTable;

/** The Java verbs of {@code readers/read}, which documents them. */
public final class Main {
    public static void main(String[] args) {
        // Exit explicitly, so that a thread of Paimon's cannot keep a test waiting.
        try {
            run(args[0], Path.of(args[1]).toAbsolutePath(), List.of(args).subList(2, args.length));
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void run(String verb, Path folder, List<String> rest) throws Exception {
        String warehouse = folder.getParent().getParent().toString();
        String database = folder.getParent().getFileName().toString().replaceFirst("\\.db$", "");
        Options options = Options.fromMap(Map.of("warehouse", warehouse, "cache-enabled", "false"));
        try (Catalog catalog = CatalogFactory.createCatalog(CatalogContext.create(options))) {
            Identifier name = Identifier.create(database, folder.getFileName().toString());
            FileStoreTable table = (FileStoreTable) catalog.getTable(name);
            switch (verb) {
                case "java" -> {
                    for (Query query : Query.parse(rest)) {
                        Scans.batch(table, query);
                    }
                }
                case "java-stream" -> {
                    for (Query query : Query.parse(rest)) {
                        Scans.stream(table, query);
                    }
                }
                case "java-compact" -> Writes.compact(table);
                case "java-expire" -> Writes.expire(table);
                case "java-tag" -> table.createTag(only(rest));
                case "java-delete-row" -> Writes.deleteRow(table, only(rest));
                default -> throw new IllegalArgumentException("unknown verb " + verb);
            }
        }
    }

    private static String only(List<String> arguments) {
        if (arguments.size() != 1) {
            throw new IllegalArgumentException("expected one argument, not " + arguments);
        }
        return arguments.get(0);
    }
}
