import java.time.Duration;
import java.util.Map;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.data.serializer.InternalRowSerializer;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.manifest.BucketEntry;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.predicate.Predicate;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.BatchTableCommit;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.table.source.DataSplit;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.Split;
import org.apache.paimon.types.RowKind;
import org.apache.paimon.types.RowType;
import org.apache.paimon.utils.CloseableIterator;

/** Changes a table as another engine would. */
final class Writes {
    private interface Work {
        void writeTo(BatchTableWrite write) throws Exception;
    }

    static void compact(FileStoreTable table) throws Exception {
        commit(
                table,
                write -> {
                    for (BucketEntry bucket : table.newSnapshotReader().bucketEntries()) {
                        write.compact(bucket.partition(), bucket.bucket(), true);
                    }
                });
    }

    /** Looks the row up first, because its key tells neither its partition nor a dynamic bucket. */
    static void deleteRow(FileStoreTable table, String id) throws Exception {
        RowType type = table.rowType();
        Predicate hasId =
                new PredicateBuilder(type)
                        .equal(type.getFieldIndex("_id"), BinaryString.fromString(id));
        ReadBuilder read = table.newReadBuilder().withFilter(hasId);
        for (Split split : read.newScan().plan().splits()) {
            try (CloseableIterator<InternalRow> rows =
                    read.newRead().executeFilter().createReader(split).toCloseableIterator()) {
                if (rows.hasNext()) {
                    InternalRow tombstone = new InternalRowSerializer(type).copy(rows.next());
                    tombstone.setRowKind(RowKind.DELETE);
                    commit(table, write -> write.write(tombstone, ((DataSplit) split).bucket()));
                    return;
                }
            }
        }
        throw new IllegalArgumentException("no row has the _id " + id);
    }

    static void expire(FileStoreTable table) {
        ExpireConfig keepOne =
                ExpireConfig.builder()
                        .snapshotRetainMin(1)
                        .snapshotRetainMax(1)
                        .snapshotTimeRetain(Duration.ZERO)
                        .snapshotMaxDeletes(Integer.MAX_VALUE)
                        .build();
        table.newExpireSnapshots().config(keepOne).expire();
    }

    private static void commit(FileStoreTable table, Work work) throws Exception {
        // A write-only writer never compacts, and only compaction updates deletion vectors.
        BatchWriteBuilder builder = table.copy(Map.of("write-only", "false")).newBatchWriteBuilder();
        try (IOManager lookupFiles = IOManager.create(System.getProperty("java.io.tmpdir"));
                BatchTableWrite write = builder.newWrite();
                BatchTableCommit commit = builder.newCommit()) {
            write.withIOManager(lookupFiles);
            work.writeTo(write);
            commit.commit(write.prepareCommit());
        }
    }
}
