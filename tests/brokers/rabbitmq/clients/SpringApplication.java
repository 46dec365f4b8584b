import org.springframework.amqp.core.*;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.*;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.adapter.*;
import org.springframework.context.support.GenericApplicationContext;

/**
 * The team "orders", with Spring's defaults but for shorter pauses between retries. It prints each
 * message from its two queues, and answers it in upper case.
 */
public class SpringApplication {
    public static void main(String[] args) {
        var connections = new CachingConnectionFactory("127.0.0.1", Integer.parseInt(args[0]));
        connections.setUsername("ann");
        connections.setPassword("ann-pw");
        Queue work = new Queue("orders.work"), anonymous = new AnonymousQueue();
        Binding events =
            BindingBuilder.bind(anonymous).to(new TopicExchange("amq.topic")).with("billing.public.#");

        var context = new GenericApplicationContext();
        context.registerBean(RabbitAdmin.class, () -> new RabbitAdmin(connections));
        context.registerBean(Declarables.class, () -> new Declarables(work, anonymous, events));
        for (Queue queue : new Queue[] {work, anonymous}) {
            var container = new SimpleMessageListenerContainer(connections);
            container.setQueues(queue);
            container.setRecoveryInterval(200);
            container.setFailedDeclarationRetryInterval(50);
            ReplyingMessageListener<String, String> listener = text -> {
                System.out.println("received " + text);
                return queue == work && text.equals("request") ? text.toUpperCase() : null;
            };
            container.setMessageListener(new MessageListenerAdapter(listener));
            context.registerBean(queue.getName(), SimpleMessageListenerContainer.class, () -> container);
        }
        context.refresh();

        var template = new RabbitTemplate(connections);
        template.setReplyTimeout(60_000);
        System.out.println("answer " + template.convertSendAndReceive("orders.work", (Object) "request"));
        template.stop();
        System.out.println("waiting");
    }
}
