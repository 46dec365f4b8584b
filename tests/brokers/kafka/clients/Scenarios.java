import java.time.Duration;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.regex.Pattern;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.*;

/** Prints `name=outcome` for each scenario. Arguments: plain address, TLS address, CA file. */
public class Scenarios {
    static String[] args;

    static Properties settings(String... pairs) {
        Properties all = new Properties();
        all.put("bootstrap.servers", args[0]);
        all.put("security.protocol", "SASL_PLAINTEXT");
        all.put("sasl.mechanism", "PLAIN");
        all.put("password", "alice-pw");
        all.put("auto.offset.reset", "earliest");
        all.put("fetch.max.wait.ms", "50");
        for (int i = 0; i < pairs.length; i += 2) all.put(pairs[i], pairs[i + 1]);
        String module = all.get("sasl.mechanism").equals("PLAIN") ? "plain.Plain" : "scram.Scram";
        all.put("sasl.jaas.config", "org.apache.kafka.common.security." + module
                + "LoginModule required username=alice password=\"" + all.remove("password") + "\";");
        return all;
    }

    static KafkaProducer<String, String> producer(String... pairs) {
        return new KafkaProducer<>(settings(pairs), new StringSerializer(), new StringSerializer());
    }

    static KafkaConsumer<String, String> consumer(String... pairs) {
        return new KafkaConsumer<>(settings(pairs), new StringDeserializer(), new StringDeserializer());
    }

    static Object send(String topic, String value, String... pairs) throws Exception {
        try (var producer = producer(pairs)) {
            producer.send(new ProducerRecord<>(topic, value)).get();
            return "sent";
        }
    }

    static List<String> take(KafkaConsumer<String, String> consumer, int count) {
        List<String> values = new ArrayList<>();
        long deadline = System.currentTimeMillis() + 60_000;
        while (values.size() < count && System.currentTimeMillis() < deadline) {
            consumer.poll(Duration.ofMillis(100)).forEach(record -> values.add(record.value()));
        }
        return values;
    }

    static void await(Callable<Boolean> condition) throws Exception {
        long deadline = System.currentTimeMillis() + 60_000;
        while (!condition.call() && System.currentTimeMillis() < deadline) Thread.sleep(20);
    }

    static Object receive(String topic, int count, String... pairs) {
        try (var consumer = consumer(pairs)) {
            consumer.subscribe(List.of(topic));
            List<String> values = take(consumer, count);
            consumer.commitSync();
            return values;
        }
    }

    static Object pipeline() throws Exception {
        try (var consumer = consumer("group.id", "ok-java-pipe", "enable.auto.commit", "false");
                var producer = producer("transactional.id", "ok-java")) {
            consumer.subscribe(List.of("ok-java"));
            take(consumer, 1);
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>("ok-java-out", "aborted")).get();
            producer.abortTransaction();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>("ok-java-out", "committed"));
            producer.sendOffsetsToTransaction(
                    Map.of(new TopicPartition("ok-java", 0), new OffsetAndMetadata(1)),
                    consumer.groupMetadata());
            producer.commitTransaction();
        }
        return receive("ok-java-out", 1, "group.id", "ok-java-out", "isolation.level", "read_committed");
    }

    static Object administer() throws Exception {
        try (Admin admin = Admin.create(settings())) {
            var made = admin.createTopics(List.of(new NewTopic("ok-java-made", 1, (short) 1)));
            Uuid id = made.topicId("ok-java-made").get();
            admin.createPartitions(Map.of("ok-java-made", NewPartitions.increaseTo(2))).all().get();
            var topic = new ConfigResource(ConfigResource.Type.TOPIC, "ok-java");
            var change = new AlterConfigOp(new ConfigEntry("retention.ms", "-1"), AlterConfigOp.OpType.SET);
            admin.incrementalAlterConfigs(Map.of(topic, List.of(change))).all().get();
            admin.describeConfigs(List.of(topic)).all().get();
            admin.describeTopics(List.of("ok-java")).allTopicNames().get();
            admin.describeConsumerGroups(List.of("ok-java-classic", "ok-java-new")).all().get();
            // The controller answers before the broker, which names the id, has heard of the topic.
            await(() -> admin.listTopics().names().get().contains("ok-java-made"));
            admin.deleteTopics(TopicCollection.ofTopicIds(List.of(id))).all().get();
            Callable<OffsetAndMetadata> committed = () -> admin.listConsumerGroupOffsets("ok-java-pipe")
                    .partitionsToOffsetAndMetadata().get().get(new TopicPartition("ok-java", 0));
            // A transaction's offsets show a moment after its commit has returned.
            await(() -> committed.call() != null);
            Set<String> names = admin.listTopics().names().get();
            return List.of(names.contains("ok-java"), names.contains("no-java"), committed.call().offset());
        }
    }

    static void run(String name, Callable<Object> scenario) {
        Object outcome;
        try {
            outcome = scenario.call();
        } catch (Throwable error) {
            error.printStackTrace();
            while (error.getCause() != null) error = error.getCause();
            outcome = error.getClass().getSimpleName();
        }
        System.out.println(name + "=" + outcome);
    }

    public static void main(String[] arguments) {
        args = arguments;
        run("idempotent", () -> send("ok-java", "a"));
        run("compressed", () -> send("ok-java", "b", "compression.type", "zstd", "sasl.mechanism", "SCRAM-SHA-256"));
        run("tls", () -> send("ok-java", "c", "bootstrap.servers", args[1], "security.protocol", "SASL_SSL",
                "ssl.truststore.type", "PEM", "ssl.truststore.location", args[2], "sasl.mechanism", "SCRAM-SHA-512"));
        run("acks0", () -> send("ok-java", "d", "acks", "0", "enable.idempotence", "false"));
        run("classic", () -> receive("ok-java", 4, "group.id", "ok-java-classic", "group.protocol", "classic"));
        run("new", () -> receive("ok-java", 4, "group.id", "ok-java-new", "group.protocol", "consumer"));
        run("client pattern", () -> {
            try (var consumer = consumer("group.id", "ok-java-pattern", "group.protocol", "classic")) {
                consumer.subscribe(Pattern.compile("..-java"));
                take(consumer, 4);
                return consumer.assignment();
            }
        });
        run("broker pattern", () -> {
            try (var consumer = consumer("group.id", "ok-java-regex", "group.protocol", "consumer")) {
                consumer.subscribe(new SubscriptionPattern("..-java"));
                take(consumer, 4);
                return consumer.assignment();
            }
        });
        run("transaction", Scenarios::pipeline);
        run("admin", Scenarios::administer);
        run("wrong password", () -> send("ok-java", "never", "password", "wrong"));
        run("denied write", () -> send("no-java", "never"));
        run("denied read", () -> receive("no-java", 1, "group.id", "ok-java-denied"));
        run("denied group", () -> receive("ok-java", 1, "group.id", "no-java"));
        run("denied transaction", () -> {
            try (var producer = producer("transactional.id", "no-java")) {
                producer.initTransactions();
                return "begun";
            }
        });
    }
}
