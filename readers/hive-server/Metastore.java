import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.conf.MetastoreConf;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;

/** What {@code readers/hive metastore} starts. */
public final class Metastore {
    public static void main(String[] args) {
        try {
            // Hive's jars hold no schema scripts, and what it creates on demand leaves out the
            // tables for locks. This adds them, and does nothing to a database that has them.
            Configuration settings = MetastoreConf.newMetastoreConf();
            TxnDbUtil.prepDb(settings);
            HiveMetaStore.main(args);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }
}
