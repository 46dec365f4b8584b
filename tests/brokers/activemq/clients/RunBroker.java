import org.apache.activemq.broker.BrokerFactory;

/** Runs the broker that a file describes, with nothing but the broker's own jars. */
public class RunBroker {
    public static void main(String[] arguments) throws Exception {
        BrokerFactory.createBroker(arguments[0], true).waitUntilStopped();
    }
}
