#!/bin/bash
# Usage: start.sh namesrv|broker. RocketMQ's own scripts would keep SIGTERM from the JVM.
set -euo pipefail

java=(java -Duser.home=/tmp -cp "$ROCKETMQ_HOME/conf:$ROCKETMQ_HOME/lib/*")
cd /etc/broker
if [ "$1" = namesrv ]; then
    exec "${java[@]}" -Xmx128m org.apache.rocketmq.namesrv.NamesrvStartup -c config/namesrv.properties
fi
cat config/broker.properties secrets/account.properties > /tmp/broker.properties
exec "${java[@]}" -Xmx512m org.apache.rocketmq.broker.BrokerStartup -c /tmp/broker.properties
