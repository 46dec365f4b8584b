import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;

/** Runs ActiveMQ Artemis with no store and no security. Its one acceptor takes every protocol. */
public class RunArtemis {
    public static void main(String[] arguments) throws Exception {
        var configuration = new ConfigurationImpl()
            .setPersistenceEnabled(false)
            .setSecurityEnabled(false)
            .setJMXManagementEnabled(false)
            .addAcceptorConfiguration("all", arguments[0]);
        new EmbeddedActiveMQ().setConfiguration(configuration).start();
        System.out.println("Artemis started");
        Thread.currentThread().join();
    }
}
