"""What the remoting tests share: users, and an mqgate in front of the broker."""

from tests.harness.gate import gate
from tests.harness.processes import HOST


def users(*names, **details):
    return {
        name: {"password": f"{name}-pw", **details.get(name, {})} for name in (*names, *details)
    }


def guarding(folder, broker, people, rules, **listener):
    upstream = broker.upstream(broker.namesrv)
    return gate(folder, {"protocol": "rocketmq", "upstream": upstream, **listener}, people, rules)


def address(running):
    return f"{HOST}:{running.port}"
