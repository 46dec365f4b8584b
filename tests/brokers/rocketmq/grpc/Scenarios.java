import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import org.apache.rocketmq.client.apis.*;
import org.apache.rocketmq.client.apis.consumer.*;
import org.apache.rocketmq.client.apis.message.*;
import org.apache.rocketmq.client.apis.producer.*;

/** Runs every scenario at once with the official client, and prints NAME=RESULT for each. */
public class Scenarios {
    static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    static String endpoint;

    public static void main(String[] args) throws Exception {
        endpoint = args[0];
        Map<String, Callable<Object>> scenarios = Map.of(
            "large", Scenarios::large,
            "retry", Scenarios::retry,
            "fifo", Scenarios::fifo,
            "delay", Scenarios::delay,
            "transaction", Scenarios::transaction,
            "denied", Scenarios::denied,
            "login", () -> producer("guess").send(message("denied", "no").build()));
        ExecutorService pool = Executors.newCachedThreadPool();
        Map<String, Future<Object>> results = new HashMap<>();
        scenarios.forEach((name, scenario) -> results.put(name, pool.submit(scenario)));
        for (String name : results.keySet()) {
            try {
                System.out.println(name + "=" + results.get(name).get(120, TimeUnit.SECONDS));
            } catch (ExecutionException | TimeoutException error) {
                Throwable cause = error;
                while (cause.getCause() != null) {
                    cause = cause.getCause();
                }
                System.out.println(name + "=" + cause);
            }
        }
        Runtime.getRuntime().halt(0);
    }

    /** TLS is on, as it is by default. */
    static ClientConfiguration settings(String password) {
        return ClientConfiguration.newBuilder()
            .setEndpoints(endpoint)
            .setCredentialProvider(new StaticSessionCredentialsProvider("alice", password))
            .setRequestTimeout(Duration.ofSeconds(60))
            .build();
    }

    static Producer producer(String password) throws Exception {
        return PROVIDER.newProducerBuilder().setClientConfiguration(settings(password)).build();
    }

    static MessageBuilder message(String topic, String body) {
        return PROVIDER.newMessageBuilder().setTopic("g-j-" + topic).setBody(body.getBytes(UTF_8));
    }

    /** What a push consumer is given. It fails on each message "bad". */
    static BlockingQueue<String> pushed(String topic, String group) throws Exception {
        BlockingQueue<String> bodies = new LinkedBlockingQueue<>();
        PROVIDER.newPushConsumerBuilder()
            .setClientConfiguration(settings("alice-pw"))
            .setConsumerGroup("g-j-" + group)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setMessageListener(view -> {
                String body = UTF_8.decode(view.getBody()).toString();
                bodies.add(body);
                return body.equals("bad") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
            })
            .build();
        return bodies;
    }

    static List<String> take(BlockingQueue<String> bodies, int count) throws Exception {
        List<String> taken = new ArrayList<>();
        while (taken.size() < count) {
            taken.add(bodies.take());
        }
        return taken;
    }

    static Object denied() throws Exception {
        Producer producer = PROVIDER.newProducerBuilder()
            .setClientConfiguration(settings("alice-pw"))
            .setTopics("g-j-retry")
            .build();
        return producer.send(message("denied", "no").build());
    }

    static Object large() throws Exception {
        Producer producer = producer("alice-pw");
        String body = "0123456789".repeat(300_000);
        List<CompletableFuture<SendReceipt>> sends = new ArrayList<>();
        for (int i = 0; i < 14; i++) {
            sends.add(producer.sendAsync(message("large", body).build()));
        }
        sends.forEach(CompletableFuture::join);
        SimpleConsumer consumer = PROVIDER.newSimpleConsumerBuilder()
            .setClientConfiguration(settings("alice-pw"))
            .setConsumerGroup("g-j-large")
            .setAwaitDuration(Duration.ofSeconds(5))
            .setSubscriptionExpressions(Map.of("g-j-large", FilterExpression.SUB_ALL))
            .build();
        int intact = 0;
        for (int received = 0; received < sends.size(); ) {
            for (MessageView view : consumer.receive(4, Duration.ofMinutes(5))) {
                received++;
                intact += UTF_8.decode(view.getBody()).toString().equals(body) ? 1 : 0;
                consumer.ack(view);
            }
        }
        return intact;
    }

    static Object retry() throws Exception {
        producer("alice-pw").send(message("retry", "bad").build());
        return take(pushed("g-j-retry", "retry"), 2);
    }

    static Object fifo() throws Exception {
        Producer producer = producer("alice-pw");
        for (String body : List.of("first", "bad", "last")) {
            producer.send(message("fifo", body).setMessageGroup("one").build());
        }
        return take(pushed("g-j-fifo", "fifo"), 4);
    }

    static Object delay() throws Exception {
        Producer producer = producer("alice-pw");
        long now = System.currentTimeMillis();
        SendReceipt receipt =
            producer.send(message("delay", "never").setDeliveryTimestamp(now + 3_600_000).build());
        RecallReceipt recalled = producer.recallMessage("g-j-delay", receipt.getRecallHandle());
        producer.send(message("delay", "later").setDeliveryTimestamp(now + 1000).build());
        boolean same = recalled.getMessageId().equals(receipt.getMessageId());
        return same + " " + take(pushed("g-j-delay", "delay"), 1);
    }

    static Object transaction() throws Exception {
        Producer producer = PROVIDER.newProducerBuilder()
            .setClientConfiguration(settings("alice-pw"))
            .setTopics("g-j-transaction")
            .setTransactionChecker(view -> UTF_8.decode(view.getBody()).toString().equals("undone")
                ? TransactionResolution.ROLLBACK
                : TransactionResolution.COMMIT)
            .build();
        for (String body : List.of("undone", "committed", "orphan")) {
            Transaction transaction = producer.beginTransaction();
            producer.send(message("transaction", body).build(), transaction);
            if (body.equals("undone")) {
                transaction.rollback();
            } else if (body.equals("committed")) {
                transaction.commit();
            }
        }
        BlockingQueue<String> bodies = pushed("g-j-transaction", "transaction");
        Set<String> seen = new TreeSet<>();
        while (!seen.containsAll(List.of("committed", "orphan"))) {
            seen.add(bodies.take());
        }
        return seen;
    }
}
