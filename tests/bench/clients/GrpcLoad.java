import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.producer.Producer;

/**
 * Sends 1 KB messages with the official client. One JVM serves every round, so it stays warm.
 *
 * <p>Each line of input is ENDPOINT USER PASSWORD TOPIC COUNT IN_FLIGHT, and is answered with the
 * seconds that the broker took to acknowledge them all.
 */
public class GrpcLoad {
    public static void main(String[] args) throws Exception {
        ClientServiceProvider provider = ClientServiceProvider.loadService();
        Map<String, Producer> producers = new HashMap<>();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            if (!producers.containsKey(words[0])) {
                ClientConfiguration settings = ClientConfiguration.newBuilder()
                    .setEndpoints(words[0])
                    .setCredentialProvider(new StaticSessionCredentialsProvider(words[1], words[2]))
                    .setRequestTimeout(java.time.Duration.ofSeconds(60))
                    .enableSsl(false)
                    .build();
                producers.put(words[0], provider.newProducerBuilder()
                    .setClientConfiguration(settings).setTopics(words[3]).build());
            }
            Message message =
                provider.newMessageBuilder().setTopic(words[3]).setBody(new byte[1024]).build();
            int count = Integer.parseInt(words[4]);
            System.out.println(
                send(producers.get(words[0]), message, count, Integer.parseInt(words[5])));
        }
        System.exit(0);
    }

    static double send(Producer producer, Message message, int count, int inFlight)
        throws Exception {
        Semaphore room = new Semaphore(inFlight);
        AtomicReference<Throwable> failure = new AtomicReference<>();
        long start = System.nanoTime();
        for (int i = 0; i < count; i++) {
            room.acquire();
            producer.sendAsync(message).whenComplete((receipt, error) -> {
                failure.compareAndSet(null, error);
                room.release();
            });
        }
        room.acquire(inFlight);
        if (failure.get() != null) {
            failure.get().printStackTrace();
            System.exit(1);
        }
        return (System.nanoTime() - start) / 1e9;
    }
}
