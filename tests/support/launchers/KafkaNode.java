import kafka.server.KafkaConfig;
import kafka.server.KafkaRaftServer;
import kafka.tools.StorageTool;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.common.utils.Utils;

/** Formats a node's storage and runs it, in one JVM. Arguments: server.properties, cluster id. */
public class KafkaNode {
    public static void main(String[] args) throws Exception {
        String[] format = {"format", "--ignore-formatted", "-c", args[0], "-t", args[1]};
        StorageTool.execute(format, System.out);
        KafkaConfig config = KafkaConfig.fromProps(Utils.loadProps(args[0]), false);
        KafkaRaftServer server = new KafkaRaftServer(config, Time.SYSTEM);
        Runtime.getRuntime().addShutdownHook(new Thread(server::shutdown));
        try {
            server.startup();
        } catch (Throwable error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        System.out.println("node is serving");
        server.awaitShutdown();
    }
}
