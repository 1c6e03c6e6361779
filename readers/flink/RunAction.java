import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.paimon.flink.action.ActionBase;
import org.apache.paimon.flink.action.ActionFactory;

/** What {@code readers/java-action} starts: a Paimon action on a Flink cluster inside this JVM. */
public final class RunAction {
    public static void main(String[] args) {
        // Exit explicitly, because Flink's threads outlive a job.
        try {
            ActionBase action = (ActionBase) ActionFactory.createAction(args).orElseThrow();
            action.withStreamExecutionEnvironment(cluster()).run();
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static StreamExecutionEnvironment cluster() {
        Configuration settings = new Configuration();
        settings.setString("execution.checkpointing.interval", System.getProperty("checkpoints", "1s"));
        // A failure must end the process, where a test sees it.
        settings.setString("restart-strategy.type", "none");
        settings.setString("security.delegation.tokens.enabled", "false");
        settings.setString("jobmanager.bind-host", "127.0.0.1");
        settings.setString("taskmanager.bind-host", "127.0.0.1");
        settings.setString("rest.bind-address", "127.0.0.1");
        settings.setString("rest.bind-port", "0");
        return StreamExecutionEnvironment.createLocalEnvironment(Integer.getInteger("parallelism", 1), settings);
    }
}
