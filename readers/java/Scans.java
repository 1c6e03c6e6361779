import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.paimon.predicate.Predicate;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.StreamTableScan;
import org.apache.paimon.table.source.TableScan;
import org.apache.paimon.types.RowType;

/** Prints a table's rows, as a batch scan or a streaming scan yields them. */
final class Scans {
    private static final PrintStream OUT =
            new PrintStream(new BufferedOutputStream(System.out), false, StandardCharsets.UTF_8);

    static void batch(FileStoreTable table, Query query) throws IOException {
        if (query.strict) {
            throw new IllegalArgumentException("only java-stream takes --strict");
        }
        if (query.snapshot != null) {
            table = table.copy(Map.of("scan.snapshot-id", query.snapshot.toString()));
        }
        RowType type = table.rowType();
        List<Predicate> filters = new ArrayList<>();
        for (Query.Condition condition : query.conditions) {
            filters.add(predicate(type, condition));
        }
        ReadBuilder read = table.newReadBuilder().withFilter(filters);
        OUT.println(Cells.header(type));
        // A pushed filter only skips files and pages, unless the reader is told to execute it.
        read.newRead()
                .executeFilter()
                .createReader(read.newScan().plan())
                .forEachRemaining(row -> OUT.println(Cells.row(row, type)));
        OUT.flush();
    }

    static void stream(FileStoreTable table, Query query) throws IOException {
        if (!query.conditions.isEmpty()) {
            throw new IllegalArgumentException("java-stream does not take --where");
        }
        Replay replay = new Replay(table, query.strict);
        Long latest = table.snapshotManager().latestSnapshotId();
        if (latest != null) {
            ReadBuilder read = startingAt(table, query).newReadBuilder();
            StreamTableScan scan = read.newStreamScan();
            do {
                TableScan.Plan plan = scan.plan();
                // A plan ends at the snapshot before the one that the scan will look at next.
                long snapshot = scan.checkpoint() - 1;
                read.newRead()
                        .createReader(plan)
                        .forEachRemaining(change -> replay.apply(change, snapshot));
            } while (scan.checkpoint() <= latest);
        }
        OUT.println(Cells.header(table.rowType()));
        replay.rows().forEach(OUT::println);
        OUT.flush();
    }

    private static FileStoreTable startingAt(FileStoreTable table, Query query) {
        long first = query.snapshot == null ? 1 : query.snapshot;
        // Paimon would quietly start at the earliest one left.
        if (!table.snapshotManager().snapshotExists(first)) {
            throw new IllegalArgumentException("snapshot " + first + " does not exist");
        }
        String mode = query.full ? "from-snapshot-full" : "from-snapshot";
        // Time travel would drop the columns added since.
        return table.copyWithoutTimeTravel(
                Map.of("scan.mode", mode, "scan.snapshot-id", Long.toString(first)));
    }

    private static Predicate predicate(RowType type, Query.Condition condition) throws IOException {
        int column = type.getFieldIndex(condition.column());
        if (column < 0) {
            throw new IllegalArgumentException("no column " + condition.column());
        }
        Object value = Cells.parse(condition.cell(), type.getTypeAt(column));
        PredicateBuilder builder = new PredicateBuilder(type);
        return switch (condition.op()) {
            case "=" -> builder.equal(column, value);
            case "<" -> builder.lessThan(column, value);
            case "<=" -> builder.lessOrEqual(column, value);
            case ">" -> builder.greaterThan(column, value);
            case ">=" -> builder.greaterOrEqual(column, value);
            default -> throw new IllegalArgumentException("unknown operator " + condition.op());
        };
    }
}
