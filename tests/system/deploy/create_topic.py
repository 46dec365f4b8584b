"""Creates app.jobs, with a partition led by each broker. Arguments: certificate, password."""

import sys

from confluent_kafka.admin import AdminClient, NewTopic

if __name__ == "__main__":
    admin = AdminClient(
        {
            "bootstrap.servers": "kafka.mq.svc:9092",
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": sys.argv[1],
            "sasl.mechanism": "PLAIN",
            "sasl.username": "app",
            "sasl.password": sys.argv[2],
        }
    )
    topic = NewTopic("app.jobs", 3, replica_assignment=[[0, 1, 2], [1, 2, 0], [2, 0, 1]])
    admin.create_topics([topic])["app.jobs"].result()
