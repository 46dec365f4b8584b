import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;

/**
 * Exactly-once Kafka Streams applications with every kind of internal topic. Each groups words,
 * and joins them to themselves by a foreign key. Arguments: address, state folder, and
 * USER=GROUP_PROTOCOL for each application.
 */
public class Joining {
    public static void main(String[] args) {
        for (int i = 2; i < args.length; i++) {
            String[] parts = args[i].split("=");
            start(args[0], args[1], parts[0], parts[1]);
        }
    }

    static void start(String address, String folder, String user, String protocol) {
        Properties settings = new Properties();
        settings.put("application.id", user + ".joining");
        settings.put("group.protocol", protocol);
        settings.put("bootstrap.servers", address);
        settings.put("state.dir", folder);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("dsl.store.suppliers.class",
                "org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers");
        settings.put("repartition.purge.interval.ms", "100");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("security.protocol", "SASL_PLAINTEXT");
        settings.put("sasl.mechanism", "PLAIN");
        settings.put("sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule"
                + " required username=" + user + " password=\"" + user + "-pw\";");

        StreamsBuilder builder = new StreamsBuilder();
        KTable<String, String> words = builder.<String, String>stream("web.public.words")
                .groupBy((key, word) -> word)
                .reduce((earlier, later) -> later);
        ValueJoiner<String, String, String> left = (ours, theirs) -> ours;
        words.leftJoin(words.mapValues(word -> word), (String word) -> word, left)
                .leftJoin(words.mapValues(word -> word), (String word) -> word, left, TableJoined.as("named"))
                .toStream()
                .to(user + ".public.words");
        new KafkaStreams(builder.build(), settings).start();
    }
}
