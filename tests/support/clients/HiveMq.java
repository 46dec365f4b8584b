import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.hivemq.client.mqtt.MqttClient;
import com.hivemq.client.mqtt.MqttGlobalPublishFilter;
import com.hivemq.client.mqtt.datatypes.MqttQos;
import com.hivemq.client.mqtt.mqtt3.Mqtt3AsyncClient;
import com.hivemq.client.mqtt.mqtt3.exceptions.Mqtt3ConnAckException;
import com.hivemq.client.mqtt.mqtt3.exceptions.Mqtt3SubAckException;
import com.hivemq.client.mqtt.mqtt5.Mqtt5AsyncClient;
import com.hivemq.client.mqtt.mqtt5.exceptions.Mqtt5ConnAckException;
import com.hivemq.client.mqtt.mqtt5.exceptions.Mqtt5DisconnectException;
import com.hivemq.client.mqtt.mqtt5.exceptions.Mqtt5PubAckException;
import com.hivemq.client.mqtt.mqtt5.exceptions.Mqtt5SubAckException;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.LinkedBlockingQueue;

/**
 * Runs HiveMQ clients for a test. Each line is NAME COMMAND ARGUMENT..., with tabs between.
 * Its answer is one line, which starts with "!" for a failure.
 */
public class HiveMq {
    static final int WAIT_SECONDS = 30;

    final BlockingQueue<String> received = new LinkedBlockingQueue<>();
    final CompletableFuture<String> closed = new CompletableFuture<>();
    Mqtt3AsyncClient v3;
    Mqtt5AsyncClient v5;

    public static void main(String[] unused) throws Exception {
        Map<String, HiveMq> clients = new HashMap<>();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t", -1);
            try {
                System.out.println(clients.computeIfAbsent(words[0], name -> new HiveMq()).run(words));
            } catch (Exception error) {
                System.out.println("!" + describe(error instanceof ExecutionException ? error.getCause() : error));
            }
        }
        System.exit(0);
    }

    String run(String[] w) throws Exception {
        return switch (w[1]) {
            case "connect" -> connect(w[2], Integer.parseInt(w[3]), w[4], w[5], w[6], w[7].equals("True"), w[8]);
            case "publish" -> publish(w[2], w[3].getBytes(UTF_8), qos(w[4]), w[5].equals("True"));
            case "subscribe" -> subscribe(w[2], qos(w[3]));
            case "receive" -> receive();
            case "closed" -> await(closed);
            case "disconnect" -> "" + await(v5 != null ? v5.disconnect() : v3.disconnect());
            default -> throw new IllegalArgumentException(w[1]);
        };
    }

    String connect(String level, int port, String user, String password, String id, boolean clean, String will)
            throws Exception {
        var builder = MqttClient.builder().serverHost("127.0.0.1").serverPort(port).identifier(id)
            .addDisconnectedListener(context -> closed.complete(describe(context.getCause())));
        byte[] secret = password.getBytes(UTF_8), gone = "gone".getBytes(UTF_8);
        if (level.equals("5")) {
            v5 = builder.useMqttVersion5().buildAsync();
            v5.publishes(MqttGlobalPublishFilter.ALL, it -> note(it.getTopic(), it.getPayloadAsBytes()));
            var connect = v5.connectWith().cleanStart(clean).sessionExpiryInterval(clean ? 0 : 300)
                .simpleAuth().username(user).password(secret).applySimpleAuth();
            if (!will.isEmpty()) connect.willPublish().topic(will).payload(gone).applyWillPublish();
            return "" + await(connect.send()).isSessionPresent();
        }
        v3 = builder.useMqttVersion3().buildAsync();
        v3.publishes(MqttGlobalPublishFilter.ALL, it -> note(it.getTopic(), it.getPayloadAsBytes()));
        var connect = v3.connectWith().cleanSession(clean)
            .simpleAuth().username(user).password(secret).applySimpleAuth();
        if (!will.isEmpty()) connect.willPublish().topic(will).payload(gone).applyWillPublish();
        return "" + await(connect.send()).isSessionPresent();
    }

    String publish(String topic, byte[] payload, MqttQos qos, boolean retain) throws Exception {
        if (v5 == null) {
            await(v3.publishWith().topic(topic).payload(payload).qos(qos).retain(retain).send());
            return "";
        }
        var result = await(v5.publishWith().topic(topic).payload(payload).qos(qos).retain(retain).send());
        return result.getError().map(error -> "!" + describe(error)).orElse("");
    }

    String subscribe(String filter, MqttQos qos) throws Exception {
        return "" + (v5 != null
            ? await(v5.subscribeWith().topicFilter(filter).qos(qos).send()).getReasonCodes().get(0).getCode()
            : await(v3.subscribeWith().topicFilter(filter).qos(qos).send()).getReturnCodes().get(0).getCode());
    }

    String receive() throws InterruptedException {
        String message = received.poll(WAIT_SECONDS, SECONDS);
        return message == null ? "!no message" : message;
    }

    void note(Object topic, byte[] payload) {
        received.add(topic + "\t" + new String(payload, UTF_8));
    }

    static MqttQos qos(String number) {
        return MqttQos.fromCode(Integer.parseInt(number));
    }

    static <T> T await(CompletableFuture<T> result) throws Exception {
        return result.get(WAIT_SECONDS, SECONDS);
    }

    static String describe(Throwable error) {
        if (error instanceof Mqtt3ConnAckException e) return "CONNACK " + e.getMqttMessage().getReturnCode();
        if (error instanceof Mqtt5ConnAckException e) return "CONNACK " + e.getMqttMessage().getReasonCode();
        if (error instanceof Mqtt3SubAckException e) return "SUBACK " + e.getMqttMessage().getReturnCodes().get(0);
        if (error instanceof Mqtt5SubAckException e) return "SUBACK " + e.getMqttMessage().getReasonCodes().get(0);
        if (error instanceof Mqtt5PubAckException e) return "PUBACK " + e.getMqttMessage().getReasonCode();
        if (error instanceof Mqtt5DisconnectException e) return "DISCONNECT " + e.getMqttMessage().getReasonCode();
        return (error.getClass().getSimpleName() + ": " + error.getMessage()).replace('\n', ' ');
    }
}
