"""Does with librdkafka what Follow.java does."""

import sys
import threading

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

address, *topics = sys.argv[1:]
SETTINGS = {
    "bootstrap.servers": address,
    "security.protocol": "SASL_PLAINTEXT",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "alice",
    "sasl.password": "alice-pw",
}
READING = {
    "group.id": topics[0],
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 100,
}


def consume():
    consumer = Consumer(SETTINGS | READING)
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in topics])
    while True:
        for message in consumer.consume(1):
            if not (error := message.error()):
                print(message.topic(), message.value().decode(), flush=True)
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                print(message.topic(), "denied", flush=True)


threading.Thread(target=consume, daemon=True).start()
producer = Producer(SETTINGS)
for line in sys.stdin:
    producer.produce(*line.split())
    producer.flush()
