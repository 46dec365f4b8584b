import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.proxy.ProxyStartup;

/** A name server and brokers in one JVM. Arguments: "grpc" or "plain", then broker names. */
public class RocketMqServers {
    public static void main(String[] args) {
        ProcessHandle.current().parent().get().onExit().thenRun(() -> Runtime.getRuntime().halt(1));
        NamesrvStartup.main0(new String[] {"-c", "namesrv.conf"});
        for (int i = 1; i < args.length; i++) {
            String conf = args[i] + ".conf";
            if (i == 1 && args[0].equals("grpc")) {
                ProxyStartup.main(new String[] {"-pm", "local", "-bc", conf, "-pc", "proxy.json"});
            } else {
                BrokerStartup.main(new String[] {"-c", conf});
            }
        }
        System.out.println("all servers started");
    }
}
