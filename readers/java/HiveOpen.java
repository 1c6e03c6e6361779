import java.util.List;
import java.util.Map;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.options.Options;
import org.apache.paimon.table.FileStoreTable;

/** {@code readers/hive java-open}, which puts Hive's client on the classpath. */
public final class HiveOpen {
    public static void main(String[] args) {
        Options options =
                Options.fromMap(
                        Map.of(
                                "metastore", "hive",
                                "uri", "thrift://127.0.0.1:9083",
                                "warehouse", args[0],
                                "cache-enabled", "false"));
        try (Catalog catalog = CatalogFactory.createCatalog(CatalogContext.create(options))) {
            Identifier name = Identifier.create(args[1], args[2]);
            if (!(catalog.getTable(name) instanceof FileStoreTable table)) {
                throw new IllegalArgumentException(name.getFullName() + " is not a Paimon table");
            }
            for (Query query : Query.parse(List.of(args).subList(3, args.length))) {
                Scans.batch(table, query);
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }
}
