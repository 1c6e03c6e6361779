import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.types.RowType;

/** The rows that a consumer holds after a stream's changes, by {@code _id} and partition. */
final class Replay {
    private final Map<String, String> rows = new TreeMap<>();
    private final RowType type;
    private final int[] keyColumns;
    private final boolean strict;

    Replay(FileStoreTable table, boolean strict) {
        List<String> key = new ArrayList<>(List.of("_id"));
        key.addAll(table.partitionKeys());
        this.type = table.rowType();
        this.keyColumns = type.getFieldIndices(key);
        this.strict = strict;
    }

    /** Every change is read in the newest schema, so rows from before a new column compare too. */
    void apply(InternalRow change, long snapshot) {
        String key = Cells.columns(change, type, keyColumns);
        String row = Cells.row(change, type);
        boolean adds = change.getRowKind().isAdd();
        String held = adds ? rows.put(key, row) : rows.remove(key);
        if (strict && (adds ? held != null : !row.equals(held))) {
            String kind = change.getRowKind().shortString();
            throw new IllegalStateException(
                    "not a changelog: snapshot %d has %s %s while its key holds %s"
                            .formatted(snapshot, kind, row, held == null ? "no row" : held));
        }
    }

    Collection<String> rows() {
        return rows.values();
    }
}
