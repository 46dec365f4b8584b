import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/**
 * A consumer of many partitions, of which one at a time gets a record straight at the broker.
 * Each line in is `ADDRESS COUNT`. Each line out is the consumer's bytes, both ways, for each
 * record, and the median milliseconds from sending one to having it.
 * Arguments: the broker's address, the topic, and its number of partitions.
 */
public class IdleConsumer {
    static Map<String, Object> settings(String address) {
        return Map.of(
                "bootstrap.servers", address,
                "security.protocol", "SASL_PLAINTEXT",
                "sasl.mechanism", "PLAIN",
                "sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule"
                        + " required username=alice password=\"alice-pw\";",
                "linger.ms", "0");
    }

    static double bytes(KafkaConsumer<?, ?> consumer) {
        return consumer.metrics().entrySet().stream()
                .filter(each -> each.getKey().group().equals("consumer-metrics"))
                .filter(each -> each.getKey().name().matches("(incoming|outgoing)-byte-total"))
                .mapToDouble(each -> (double) each.getValue().metricValue())
                .sum();
    }

    public static void main(String[] args) throws Exception {
        var partitions = IntStream.range(0, Integer.parseInt(args[2]))
                .mapToObj(index -> new TopicPartition(args[1], index)).toList();
        var producer = new KafkaProducer<>(settings(args[0]), new ByteArraySerializer(), new ByteArraySerializer());
        var random = new Random(1);
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] word = line.split(" ");
            try (var consumer = new KafkaConsumer<>(settings(word[0]), new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
                consumer.assign(partitions);
                partitions.forEach(consumer::position);
                double[] times = new double[Integer.parseInt(word[1])];
                double before = 0;
                // The first records are not counted: they come in the full fetch that opens the session.
                for (int i = -3; i < times.length; i++) {
                    if (i == 0) before = bytes(consumer);
                    long start = System.nanoTime();
                    producer.send(new ProducerRecord<>(args[1], random.nextInt(partitions.size()), null, new byte[100]));
                    while (consumer.poll(Duration.ofSeconds(1)).isEmpty()) continue;
                    if (i >= 0) times[i] = (System.nanoTime() - start) / 1e6;
                    consumer.poll(Duration.ofMillis(10)); // its next fetch is then waiting at the broker
                }
                Arrays.sort(times);
                System.out.println((bytes(consumer) - before) / times.length + " " + times[times.length / 2]);
            }
        }
        System.exit(0);
    }
}
