import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/**
 * An exactly-once Kafka Streams application that copies words to upper case, until it is stopped.
 * Arguments: address, number of threads, state folder (which holds the process id).
 */
public class Shouting {
    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("application.id", "streams.shouting");
        settings.put("bootstrap.servers", args[0]);
        settings.put("num.stream.threads", args[1]);
        settings.put("state.dir", args[2]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("heartbeat.interval.ms", "200");
        settings.put("security.protocol", "SASL_PLAINTEXT");
        settings.put("sasl.mechanism", "PLAIN");
        settings.put("sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule"
                + " required username=streams password=\"streams-pw\";");

        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream("streams.in")
                .mapValues(word -> word.toUpperCase())
                .to("streams.out");
        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, before) -> System.out.println("state " + state));
        // Leaving the group spares the next run a wait for this one's session to time out.
        var leave = org.apache.kafka.streams.CloseOptions.groupMembershipOperation(
                org.apache.kafka.streams.CloseOptions.GroupMembershipOperation.LEAVE_GROUP);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(leave)));
        streams.start();
    }
}
