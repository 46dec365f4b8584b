#!/bin/bash
# Usage: start.sh namesrv|broker. RocketMQ's own scripts would keep SIGTERM from the JVM.
set -euo pipefail

classes=/tmp/classes
java=(java -Duser.home=/tmp -Drmq.logback.configurationFile=/etc/broker/config/logback.xml)
java+=(-cp "$classes:$ROCKETMQ_HOME/conf:$ROCKETMQ_HOME/lib/*")
cd /etc/broker
if [ "$1" = namesrv ]; then
    exec "${java[@]}" -Xmx128m org.apache.rocketmq.namesrv.NamesrvStartup -c config/namesrv.properties
fi

mkdir -p $classes/META-INF/service
javac -proc:none -cp "$ROCKETMQ_HOME/lib/*" -d $classes config/*.java
# No setting shuts the replication port, but the broker loads the class that this file names.
echo NoReplication > $classes/META-INF/service/org.apache.rocketmq.store.ha.HAService

cat config/broker.properties secrets/account.properties > /tmp/broker.properties
exec "${java[@]}" -Xmx512m LoopbackProxy -bc /tmp/broker.properties -pc config/proxy.json
