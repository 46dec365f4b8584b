import com.rabbitmq.client.*;
import java.io.IOException;
import java.util.concurrent.*;

/** Runs against mqgate on the given port, and prints a line for each thing that happens. */
public class Scenarios {
    public static void main(String[] args) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setHost("127.0.0.1");
        factory.setPort(Integer.parseInt(args[0]));
        factory.setUsername("alice");
        factory.setPassword("wrong");
        try {
            factory.newConnection();
        } catch (AuthenticationFailureException refused) {
            System.out.println("login refused");
        }
        factory.setPassword("alice-pw");
        factory.setNetworkRecoveryInterval(200);
        try (Connection connection = factory.newConnection()) {
            BlockingQueue<String> received = new LinkedBlockingQueue<>();
            Channel channel = connection.createChannel();
            channel.confirmSelect();
            String queue = channel.queueDeclare().getQueue();
            channel.queueBind(queue, "amq.topic", "orders.java.*");
            channel.basicConsume(
                queue, true, (tag, message) -> received.add(new String(message.getBody())), tag -> {});
            var signed = new AMQP.BasicProperties.Builder().userId("alice").build();
            for (int number = 0; number < 1000; number++) {
                channel.basicPublish("amq.topic", "orders.java." + number, signed, ("" + number).getBytes());
            }
            channel.waitForConfirmsOrDie(60_000);
            int inOrder = 0;
            while (inOrder < 1000 && received.take().equals("" + inOrder)) {
                inOrder++;
            }
            System.out.println("received " + inOrder);

            try {
                connection.createChannel().queuePurge(args[1]);
            } catch (IOException error) {
                var reason = ((ShutdownSignalException) error.getCause()).getReason();
                System.out.println("purge " + ((AMQP.Channel.Close) reason).getReplyCode());
            }

            CountDownLatch recovered = new CountDownLatch(1);
            ((Recoverable) connection).addRecoveryListener(new RecoveryListener() {
                public void handleRecoveryStarted(Recoverable recoverable) {}

                public void handleRecovery(Recoverable recoverable) {
                    recovered.countDown();
                }
            });
            System.out.println("waiting");
            recovered.await();
            channel.basicPublish("amq.topic", "orders.java.last", null, "again".getBytes());
            System.out.println("received " + received.take());
        }
    }
}
