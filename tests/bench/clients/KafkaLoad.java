import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/**
 * The Java client with its default settings (16 KB batches, idempotence) and 1 KB records.
 * Each line in is `JOB ADDRESS PROTOCOL TOPIC COUNT`; each line out is seconds. Argument: CA file.
 */
public class KafkaLoad {
    static final byte[] RECORD = new byte[1000];
    static final Map<String, KafkaProducer<byte[], byte[]>> producers = new HashMap<>();
    static final Map<String, KafkaConsumer<byte[], byte[]>> consumers = new HashMap<>();

    static double since(long start) {
        return (System.nanoTime() - start) / 1e9;
    }

    static String produce(KafkaProducer<byte[], byte[]> producer, String topic, int count) {
        AtomicInteger acknowledged = new AtomicInteger();
        long start = System.nanoTime();
        for (int i = 0; i < count; i++) {
            producer.send(new ProducerRecord<>(topic, RECORD), (where, error) -> {
                if (error == null) acknowledged.incrementAndGet();
            });
        }
        producer.flush();
        if (acknowledged.get() != count) throw new IllegalStateException("records were refused");
        return "" + since(start);
    }

    /** Goes back to the beginning as often as it takes. */
    static String fetch(KafkaConsumer<byte[], byte[]> consumer, String topic, int count) {
        var partition = new TopicPartition(topic, 0);
        consumer.assign(List.of(partition));
        long held = consumer.endOffsets(List.of(partition)).get(partition);
        long start = System.nanoTime();
        for (long left = count; left > 0; left -= held) {
            consumer.seek(partition, 0);
            for (long seen = 0; seen < held; ) seen += consumer.poll(Duration.ofSeconds(1)).count();
        }
        return "" + since(start);
    }

    public static void main(String[] args) throws Exception {
        new Random(1).nextBytes(RECORD);
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] word = line.split(" ");
            Map<String, Object> settings = Map.of(
                    "bootstrap.servers", word[1],
                    "security.protocol", word[2],
                    "sasl.mechanism", "PLAIN",
                    "sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule"
                            + " required username=alice password=\"alice-pw\";",
                    "ssl.truststore.type", "PEM",
                    "ssl.truststore.location", args[0],
                    // Each pass ends in a fetch at the end of the log, which the next would wait for.
                    "fetch.max.wait.ms", "1");
            int count = Integer.parseInt(word[4]);
            if (word[0].equals("fetch")) {
                var consumer = consumers.computeIfAbsent(word[1], key ->
                        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer()));
                System.out.println(fetch(consumer, word[3], count));
            } else {
                var producer = producers.computeIfAbsent(word[1], key ->
                        new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer()));
                System.out.println(produce(producer, word[3], count));
            }
        }
        System.exit(0);
    }
}
