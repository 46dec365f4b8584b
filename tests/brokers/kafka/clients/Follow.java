import java.io.*;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TopicAuthorizationException;
import org.apache.kafka.common.serialization.*;

/**
 * Produces each line `TOPIC VALUE` that comes in. Prints `TOPIC VALUE` for each record that it
 * consumes, and `TOPIC denied` for a refusal. Arguments: the address, and the topics to consume.
 */
public class Follow {
    static void consume(Map<String, Object> settings, List<String> topics) {
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.assign(topics.stream().map(topic -> new TopicPartition(topic, 0)).toList());
        while (true) {
            try {
                consumer.poll(Duration.ofSeconds(1))
                        .forEach(record -> System.out.println(record.topic() + " " + record.value()));
            } catch (TopicAuthorizationException refusal) {
                refusal.unauthorizedTopics().forEach(topic -> System.out.println(topic + " denied"));
            }
        }
    }

    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", args[0],
                "security.protocol", "SASL_PLAINTEXT",
                "sasl.mechanism", "PLAIN",
                "sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule"
                        + " required username=alice password=\"alice-pw\";",
                "auto.offset.reset", "earliest",
                "allow.auto.create.topics", "false",
                "fetch.max.wait.ms", "100");
        new Thread(() -> consume(settings, List.of(args).subList(1, args.length))).start();
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] word = line.split(" ");
            producer.send(new ProducerRecord<>(word[0], word[1]), (where, error) -> {
                if (error != null) error.printStackTrace();
            });
        }
        System.exit(0);
    }
}
