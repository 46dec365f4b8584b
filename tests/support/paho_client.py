"""paho's MQTT client, with calls that wait for their answers. It never reconnects by itself."""

import queue
import socket

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.processes import HOST

WAIT_SECONDS = 30


class Refused(Exception):
    """A CONNACK's code, as MQTT 5 numbers it."""

    def __init__(self, code):
        super().__init__(f"{code:#04x}")
        self.code = code


class Closed(Exception):
    """The connection ended in place of an answer. `code` is that of MQTT 5's DISCONNECT, if any."""

    def __init__(self, code):
        super().__init__(code)
        self.code = code


def properties(kind, **values):
    """Such as `properties("PUBLISH", ResponseTopic="a")`."""
    block = Properties(getattr(PacketTypes, kind))
    for name, value in values.items():
        setattr(block, name, value)
    return block


class Paho:
    """Connects at once. `will` is a topic, whose payload is `gone`. `level` 4 is MQTT 3.1.1."""

    def __init__(
        self,
        port,
        user,
        password=None,
        *,
        level=4,
        client_id="",
        clean=True,
        will=None,
        will_delay=0,
        tls=None,
        transport="tcp",
        host=HOST,
        **of_connect,
    ):
        self._answers, self._messages = queue.Queue(), queue.Queue()
        self.client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if level == 5 else clean,
            protocol=level,
            transport=transport,
            reconnect_on_failure=False,
        )
        client.on_connect = lambda _c, _u, *answer: self._answers.put(answer)
        client.on_publish = lambda _c, _u, _id, code, _p: self._answers.put(code.value)
        client.on_subscribe = client.on_unsubscribe = self._on_codes
        client.on_message = lambda _c, _u, message: self._messages.put(message)
        client.on_disconnect = self._on_disconnect
        if user is not None:
            client.username_pw_set(user, password or f"{user.rpartition(':')[2]}-pw")
        if will:
            delay = properties("WILLMESSAGE", WillDelayInterval=will_delay) if will_delay else None
            client.will_set(will, b"gone", qos=1, properties=delay)
        if tls:
            client.tls_set_context(tls)
        if level == 5:
            block = properties("CONNECT", SessionExpiryInterval=0 if clean else 300, **of_connect)
            client.connect(host, port, clean_start=clean, properties=block)
        else:
            client.connect(host, port)
        client.loop_start()
        flags, code, self.connack = self._next(self._answers)
        self.session_present = flags.session_present
        if code.is_failure:
            self.close()
            raise Refused(code.value)

    def _on_codes(self, client, userdata, packet_id, codes, block):
        self._answers.put([code.value for code in codes])

    def _on_disconnect(self, client, userdata, flags, code, block):
        closed = Closed(code.value if flags.is_disconnect_packet_from_server else None)
        self._answers.put(closed)
        self._messages.put(closed)

    def _next(self, source):
        if isinstance(item := source.get(timeout=WAIT_SECONDS), Closed):
            source.put(item)
            raise item
        return item

    def publish(self, topic, payload=b"x", qos=1, retain=False, **of_publish):
        """The reason code of its acknowledgement."""
        block = properties("PUBLISH", **of_publish) if of_publish else None
        self.client.publish(topic, payload, qos, retain, block)
        return self._next(self._answers)

    def subscribe(self, *filters, qos=1):
        """A code for each filter."""
        self.client.subscribe([(each, qos) for each in filters])
        return self._next(self._answers)

    def unsubscribe(self, topic_filter):
        self.client.unsubscribe(topic_filter)
        return self._next(self._answers)

    def message(self):
        return self._next(self._messages)

    def has_message(self):
        return not self._messages.empty()

    def receive(self):
        """The next message's topic and payload."""
        message = self.message()
        return message.topic, message.payload

    def closed(self):
        """Waits for the connection to end, and returns `Closed.code`."""
        try:
            while True:
                self._next(self._answers)
        except Closed as closed:
            return closed.code

    def vanish(self):
        """End the connection with no DISCONNECT."""
        self.client.socket().shutdown(socket.SHUT_RDWR)
        self.closed()

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
