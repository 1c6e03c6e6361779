import java.time.Duration;
import java.util.Map;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.manifest.BucketEntry;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.BatchTableCommit;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.types.RowKind;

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

    static void deleteRow(FileStoreTable table, String id) throws Exception {
        GenericRow tombstone = new GenericRow(RowKind.DELETE, table.rowType().getFieldCount());
        tombstone.setField(table.rowType().getFieldIndex("_id"), BinaryString.fromString(id));
        commit(table, write -> write.write(tombstone));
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
