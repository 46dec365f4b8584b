import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.namesrv.NamesrvStartup;

/** A name server and brokers in one JVM. Arguments: the gRPC proxy's mode, then broker names. */
public class RocketMqServers {
    public static void main(String[] args) throws Exception {
        ProcessHandle.current().parent().get().onExit().thenRun(() -> Runtime.getRuntime().halt(1));
        var namesrv = NamesrvStartup.main0(new String[] {"-c", "namesrv.conf"});
        for (int i = 1; i < args.length; i++) {
            String conf = args[i] + ".conf";
            if (i == 1 && args[0].equals("local")) {
                startProxy("-pm", "local", "-bc", conf, "-pc", "proxy.json");
            } else {
                BrokerStartup.main(new String[] {"-c", conf});
            }
        }
        if (args[0].equals("cluster")) {
            // The proxy exits if it starts before a broker has registered.
            while (namesrv.getRouteInfoManager().pickupTopicRouteData("DefaultCluster") == null) {
                Thread.sleep(50);
            }
            startProxy("-pm", "cluster", "-pc", "proxy.json");
        }
        System.out.println("all servers started");
    }

    /** By name, since RocketMQ 4 has no proxy. */
    static void startProxy(String... args) throws Exception {
        Class.forName("org.apache.rocketmq.proxy.ProxyStartup").getMethod("main", String[].class).invoke(null, (Object) args);
    }
}
