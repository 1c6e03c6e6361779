import java.lang.reflect.Field;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hive.service.Service;
import org.apache.hive.service.cli.thrift.ThriftCLIService;
import org.apache.hive.service.server.HiveServer2;

/** What {@code readers/hive server} starts. */
public final class Server {
    public static void main(String[] args) {
        try {
            HiveConf settings = new HiveConf();
            HiveServer2 server = new HiveServer2();
            server.init(settings);
            // Hive 3.1.3 reads its bind address, but never stores it in the field that it binds to.
            Field host = ThriftCLIService.class.getDeclaredField("hiveHost");
            host.setAccessible(true);
            for (Service service : server.getServices()) {
                if (service instanceof ThriftCLIService) {
                    host.set(service, settings.get("hive.server2.thrift.bind.host"));
                }
            }
            server.start();
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }
}
