import java.io.FileReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** For each properties file named on a line of input: produce or consume, and print the outcome. */
public class Logins {
    public static void main(String[] unused) throws Exception {
        var input = new java.util.Scanner(System.in);
        while (input.hasNextLine()) {
            var settings = new Properties();
            settings.load(new FileReader(input.nextLine()));
            System.out.println(outcome(settings).replace('\n', ' '));
        }
    }

    static String outcome(Properties settings) {
        try {
            return settings.containsKey("group.id") ? consume(settings) : produce(settings);
        } catch (Exception error) {
            Throwable cause = error;
            while (cause.getCause() != null) cause = cause.getCause();
            return cause.getClass().getSimpleName() + ": " + cause.getMessage();
        }
    }

    /** Until the first message. As in most applications, an exception from poll is the end. */
    static String consume(Properties settings) {
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(settings.getProperty("test.topic")));
            for (var record : consumer.poll(Duration.ofSeconds(90))) return "received " + record.value();
            return "received nothing";
        }
    }

    static String produce(Properties settings) throws Exception {
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            int sent = 0;
            // With test.until, go on until that file exists.
            String until = settings.getProperty("test.until");
            do {
                producer.send(new ProducerRecord<>(settings.getProperty("test.topic"), "" + sent++)).get();
                if (until != null) Thread.sleep(50);
            } while (until != null && !Files.exists(Path.of(until)));
            return "sent " + sent;
        }
    }

    /** Gets each token from the issuer at the option tokenUrl. */
    public static class Tokens implements AuthenticateCallbackHandler {
        String url;

        public void configure(Map<String, ?> all, String mechanism, List<AppConfigurationEntry> jaas) {
            url = (String) jaas.get(0).getOptions().get("tokenUrl");
        }

        public void handle(Callback[] callbacks) throws java.io.IOException, UnsupportedCallbackException {
            if (!(callbacks[0] instanceof OAuthBearerTokenCallback wanted)) {
                throw new UnsupportedCallbackException(callbacks[0]);
            }
            try (var reply = new java.net.URL(url).openStream()) {
                String[] words = new String(reply.readAllBytes()).split(" ");
                long now = System.currentTimeMillis();
                wanted.token(new Token(words[0], now + Long.parseLong(words[1]), now));
            }
        }

        public void close() {}
    }

    record Token(String value, long lifetimeMs, Long startTimeMs) implements OAuthBearerToken {
        public Set<String> scope() {
            return Set.of();
        }

        public String principalName() {
            return "tina";
        }
    }
}
