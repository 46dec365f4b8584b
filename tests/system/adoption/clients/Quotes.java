import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Request and reply between two users: the shop asks, and pricing answers to a temporary queue. */
public class Quotes {
    static Session session(String address, String user) throws JMSException {
        ConnectionFactory factory = new ActiveMQConnectionFactory("tcp://" + address);
        Connection connection = factory.createConnection(user, user + "-pw");
        connection.start();
        return connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
    }

    static void quote(Session shop, Session pricing) throws JMSException {
        MessageConsumer requests = pricing.createConsumer(pricing.createQueue("quotes"));
        TemporaryQueue answers = shop.createTemporaryQueue();
        MessageConsumer answered = shop.createConsumer(answers);
        Message request = shop.createTextMessage("tea");
        request.setJMSReplyTo(answers);
        shop.createProducer(shop.createQueue("quotes")).send(request);

        TextMessage asked = (TextMessage) requests.receive(60_000);
        Message answer = pricing.createTextMessage(asked.getText() + " costs 3");
        pricing.createProducer(asked.getJMSReplyTo()).send(answer);
        System.out.println(((TextMessage) answered.receive(60_000)).getText());
        answered.close();
        answers.delete();
    }

    interface Attempt {
        void run() throws JMSException;
    }

    static void doOtherThings(Session shop, Session pricing, Session direct) throws JMSException {
        Queue quotes = shop.createQueue("quotes"), payroll = shop.createQueue("payroll");
        Attempt[] attempts = {
            () -> shop.createConsumer(quotes),
            () -> shop.createProducer(payroll).send(shop.createMessage()),
            () -> pricing.createProducer(quotes).send(pricing.createMessage()),
        };
        for (Attempt attempt : attempts) {
            try {
                attempt.run();
            } catch (JMSSecurityException refusal) {
                System.out.println("denied");
            }
        }
        if (!direct.createBrowser(quotes).getEnumeration().hasMoreElements()
                && !direct.createBrowser(payroll).getEnumeration().hasMoreElements()) {
            System.out.println("the broker holds nothing");
        }
    }

    /** Takes mqgate's address and, to do other things than ask for a quote, the broker's. */
    public static void main(String[] addresses) {
        try {
            Session shop = session(addresses[0], "shop"), pricing = session(addresses[0], "pricing");
            if (addresses.length == 1) {
                quote(shop, pricing);
            } else {
                doOtherThings(shop, pricing, session(addresses[1], "anyone"));
            }
        } catch (JMSException | RuntimeException error) {
            error.printStackTrace();
        }
        System.exit(0);
    }
}
