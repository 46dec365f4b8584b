import java.util.*;
import java.util.concurrent.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;

/**
 * An exactly-once application in a streams group, which counts words until it has committed. It then
 * describes and deletes its group, and prints `name=outcome`. Arguments: address, state folder.
 */
public class Counting {
    static final String GROUP = "ok-counting";

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.put("application.id", GROUP);
        settings.put("group.protocol", "streams");
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[1]);
        settings.put("application.server", "application:80");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("dsl.store.suppliers.class",
                "org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("security.protocol", "SASL_PLAINTEXT");
        settings.put("sasl.mechanism", "PLAIN");
        settings.put("sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule"
                + " required username=alice password=\"alice-pw\";");

        StreamsBuilder builder = new StreamsBuilder();
        CountDownLatch counted = new CountDownLatch(1);
        builder.<String, String>stream("ok-words")
                .groupBy((key, word) -> word, Grouped.as("words"))
                .count(Materialized.as("counts"))
                .toStream()
                .mapValues((word, count) -> word + " " + count)
                .peek((word, line) -> counted.countDown())
                .to("ok-counts");
        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.start();
        counted.await();

        try (Admin admin = Admin.create(settings)) {
            var all = Map.of(GROUP, new ListStreamsGroupOffsetsSpec());
            while (admin.listStreamsGroupOffsets(all).all().get().get(GROUP).size() < 2) Thread.sleep(50);
            var group = admin.describeStreamsGroups(List.of(GROUP)).all().get().get(GROUP);
            System.out.println("members=" + group.members().size());
            System.out.println("subtopologies=" + group.subtopologies().size());
            var listed = admin.listGroups(ListGroupsOptions.forStreamsGroups()).all().get();
            System.out.println("listed=" + listed.stream().anyMatch(it -> it.groupId().equals(GROUP)));
            streams.close(CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
            admin.deleteStreamsGroups(List.of(GROUP)).all().get();
            System.out.println("deleted=true");
        } finally {
            streams.close();
        }
    }
}
