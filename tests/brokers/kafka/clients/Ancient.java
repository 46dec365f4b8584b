import java.util.*;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

/** The 0.10 client, which logs in with bare tokens. Argument: the address. */
public class Ancient {
    public static void main(String[] args) throws Exception {
        Properties all = new Properties();
        all.put("bootstrap.servers", args[0]);
        all.put("security.protocol", "SASL_PLAINTEXT");
        all.put("sasl.mechanism", "PLAIN");
        all.put("sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule"
                + " required username=alice password=\"alice-pw\";");
        all.put("group.id", "ok-ancient");
        all.put("auto.offset.reset", "earliest");
        try (Producer<String, String> producer =
                new KafkaProducer<>(all, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>("ok-ancient", "hello")).get();
            try {
                producer.send(new ProducerRecord<>("no-ancient", "never")).get();
            } catch (ExecutionException error) {
                System.out.println("denied=" + error.getCause().getClass().getSimpleName());
            }
        }
        try (Consumer<String, String> consumer =
                new KafkaConsumer<>(all, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("ok-ancient"));
            System.out.println("read=" + consumer.poll(60_000).iterator().next().value());
            consumer.commitSync();
        }
    }
}
