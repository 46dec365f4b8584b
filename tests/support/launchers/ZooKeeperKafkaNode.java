import java.io.File;
import java.net.InetSocketAddress;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/**
 * Runs ZooKeeper and an old Kafka in one JVM. Arguments: server.properties, ZooKeeper's folder and
 * port.
 */
public class ZooKeeperKafkaNode {
    public static void main(String[] args) throws Exception {
        File data = new File(args[1]);
        InetSocketAddress address = new InetSocketAddress("127.0.0.1", Integer.parseInt(args[2]));
        ServerCnxnFactory.createFactory(address, 0).startup(new ZooKeeperServer(data, data, 2000));
        kafka.Kafka.main(new String[] {args[0]});
    }
}
