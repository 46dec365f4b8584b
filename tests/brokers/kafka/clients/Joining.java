import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;

/**
 * An exactly-once Kafka Streams application with every kind of internal topic. It groups words,
 * and joins them to themselves by a foreign key. Arguments: address, state folder.
 */
public class Joining {
    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("application.id", "shop.joining");
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[1]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("dsl.store.suppliers.class",
                "org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers");
        settings.put("repartition.purge.interval.ms", "100");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("security.protocol", "SASL_PLAINTEXT");
        settings.put("sasl.mechanism", "PLAIN");
        settings.put("sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule"
                + " required username=shop password=\"shop-pw\";");

        StreamsBuilder builder = new StreamsBuilder();
        KTable<String, String> words = builder.<String, String>stream("web.public.words")
                .groupBy((key, word) -> word)
                .reduce((earlier, later) -> later);
        ValueJoiner<String, String, String> left = (ours, theirs) -> ours;
        words.leftJoin(words.mapValues(word -> word), (String word) -> word, left)
                .leftJoin(words.mapValues(word -> word), (String word) -> word, left, TableJoined.as("named"))
                .toStream()
                .to("shop.words");
        new KafkaStreams(builder.build(), settings).start();
    }
}
