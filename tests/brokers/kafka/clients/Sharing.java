import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Callable;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.utils.internals.Exit;
import org.apache.kafka.tools.consumer.group.ShareGroupCommand;

/** Prints `name=outcome` for each scenario of share groups. Arguments: address, settings file. */
public class Sharing {
    static final String GROUP = "ok-java-shared", TOPIC = "ok-java-shared";
    static String[] args;

    static Properties settings() throws Exception {
        Properties all = new Properties();
        all.load(Files.newBufferedReader(Path.of(args[1])));
        all.put("bootstrap.servers", args[0]);
        return all;
    }

    static KafkaShareConsumer<String, String> consumer(String group, String topic) throws Exception {
        Properties all = settings();
        all.put("group.id", group);
        all.put("share.acknowledgement.mode", "explicit");
        all.put("fetch.max.wait.ms", "50");
        var consumer = new KafkaShareConsumer<>(all, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    /** Releases the record "b" once. Returns each record's first letter, length and delivery count. */
    static List<String> take(KafkaShareConsumer<String, String> consumer, int count) {
        List<String> seen = new ArrayList<>();
        long deadline = System.currentTimeMillis() + 60_000;
        while (seen.size() < count && System.currentTimeMillis() < deadline) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                int delivery = record.deliveryCount().get();
                seen.add(record.value().substring(0, 1) + record.value().length() + "/" + delivery);
                boolean again = record.value().equals("b") && delivery == 1;
                consumer.acknowledge(record, again ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT);
            }
        }
        consumer.commitSync().values().forEach(error -> error.ifPresent(each -> seen.add("" + each)));
        Collections.sort(seen);
        return seen;
    }

    static Object refused(String group, String topic) throws Exception {
        try (var consumer = consumer(group, topic)) {
            return take(consumer, 1);
        }
    }

    static String tool(String... options) {
        List<String> all = new ArrayList<>(List.of("--bootstrap-server", args[0], "--command-config", args[1]));
        all.addAll(List.of(options));
        PrintStream usual = System.out;
        var output = new ByteArrayOutputStream();
        System.setOut(new PrintStream(output));
        try {
            ShareGroupCommand.main(all.toArray(String[]::new));
        } finally {
            System.setOut(usual);
        }
        return output.toString().replaceAll("\\s+", " ").trim();
    }

    static void report(String name, Callable<Object> scenario) {
        Object outcome;
        try {
            outcome = scenario.call();
        } catch (Exception error) {
            outcome = error.getClass().getSimpleName();
        }
        System.out.println(name + "=" + outcome);
    }

    public static void main(String[] arguments) throws Exception {
        args = arguments;
        Exit.setExitProcedure((status, message) -> {});
        try (var admin = Admin.create(settings())) {
            try (var consumer = consumer(GROUP, TOPIC)) {
                report("read", () -> take(consumer, 4));
                report("members", () -> {
                    var group = admin.describeShareGroups(List.of(GROUP)).all().get().get(GROUP);
                    var member = group.members().iterator().next();
                    return member.consumerId().length() + " " + member.assignment().topicPartitions();
                });
            }
            report("denied topic", () -> refused(GROUP + "-too", "no-java-shared"));
            report("denied group", () -> refused("no-java-shared", TOPIC));
            report("list", () -> tool("--list"));
            report("reset", () -> tool("--reset-offsets", "--group", GROUP, "--topic", TOPIC, "--to-latest", "--execute"));
            report("alter", () -> admin.alterShareGroupOffsets(GROUP, Map.of(new TopicPartition(TOPIC, 0), 1L)).all().get());
            report("offsets", () -> tool("--describe", "--offsets", "--group", GROUP));
            report("delete offsets", () -> tool("--delete-offsets", "--group", GROUP, "--topic", TOPIC));
            report("delete", () -> tool("--delete", "--group", GROUP));
        }
    }
}
