// What a web page does with MQTT.js and stomp.js. Each function resolves to what happened.

const LONG_TEXT = "é".repeat(200000);
const BYTES = new Uint8Array([0, 255, 10, 10, 0]);

async function mqttConnect(url, options) {
  return mqtt.connectAsync(url, { reconnectPeriod: 0, ...options }, false);
}

// Resolves to the lengths of the messages that come back.
async function mqttEcho([url, options, topic]) {
  const client = await mqttConnect(url, options);
  const lengths = [];
  const done = new Promise((resolve) =>
    client.on("message", (_, body) => lengths.push(body.length) === 2 && resolve()),
  );
  await client.subscribeAsync(topic, { qos: 1 });
  await client.publishAsync(topic, "hello", { qos: 1 });
  await client.publishAsync(topic, LONG_TEXT, { qos: 1 });
  await done;
  await client.endAsync();
  return lengths;
}

async function mqttPublish([url, options, topic]) {
  let client;
  try {
    client = await mqttConnect(url, options);
    const closed = new Promise((resolve) => client.on("close", () => resolve("closed")));
    const sent = client.publishAsync(topic, "from a page", { qos: 1 }).then(() => "acknowledged");
    return await Promise.race([sent, closed]);
  } catch (error) {
    return error.message;
  } finally {
    client?.end(true);
  }
}

function stompSession(url, login, onConnect) {
  return new Promise((resolve) => {
    const finish = (outcome) => client.deactivate().then(() => resolve(outcome));
    const client = new StompJs.Client({
      brokerURL: url,
      connectHeaders: login,
      reconnectDelay: 0,
      onConnect: () => onConnect(client, finish),
      onStompError: (frame) => resolve(`ERROR ${frame.headers.message} ${frame.body}`),
      onWebSocketError: () => resolve("no WebSocket"),
    });
    client.activate();
  });
}

// Resolves to whether each message came back as it was sent.
function stompEcho([url, login, destination]) {
  return stompSession(url, login, (client, finish) => {
    const got = [];
    client.watchForReceipt("subscribed", () => {
      client.publish({ destination, body: LONG_TEXT });
      client.publish({ destination, binaryBody: BYTES });
    });
    const take = (message) =>
      got.push(message) === 2 &&
      finish([got[0].body === LONG_TEXT, got[1].binaryBody.join() === BYTES.join()]);
    client.subscribe(destination, take, { receipt: "subscribed" });
  });
}

function stompSend([url, login, destination]) {
  return stompSession(url, login, (client, finish) => {
    client.watchForReceipt("sent", () => finish("acknowledged"));
    client.publish({ destination, body: "from a page", headers: { receipt: "sent" } });
  });
}
