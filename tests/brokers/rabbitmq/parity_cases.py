"""Users with RabbitMQ's own permissions, and operations for each of them to try."""

from tests.brokers.rabbitmq.frames import Basic, Exchange, Queue, message, method, raw_method, short
from tests.support.launchers.rabbitmq import permission, user

# The same rights and resources stand in both, so that each side begins alike.
NATIVE, PROXIED = "native", "proxied"
RIGHTS = {  # configure, write, read
    "everything": (".*", ".*", ".*"),
    "nothing": ("", "", ""),
    "reader": ("^$", "^$", ".*"),
    "writer": ("^$", ".*", "^$"),
    "builder": (".*", "", ""),
    "team": (r"^(app\..*|amq\.gen.*)$", r"^(app\.|amq\.default$|amq\.topic)", r"^app\.|^amq.topic"),
    "unanchored": ("q", "x|q", r"\.[qx]$"),
    "excepting": (r"^(?!secret\.)", r"^(?!secret\.|amq\.default).*", r"^(?!secret\.).*"),
    "topical.user": (".*", ".*", ".*"),
}
TAGS = {"writer": ["impersonator", "monitoring"]}
ALGORITHMS = {"reader": "sha512", "builder": "md5"}
QUEUES = ("app.q", "secret.q")
EXCHANGES = ("app.x", "secret.x")


def definitions():
    vhosts = (NATIVE, PROXIED)
    topics = {
        "amq.topic": (r"^{username}\.", r"^(public|{username})\..*"),
        "amq.direct": ("^never", "^never"),
    }
    return {
        "vhosts": [{"name": name} for name in ("/", "celery", "other", *vhosts)],
        "users": [
            user(name, f"{name}-pw", TAGS.get(name, []), ALGORITHMS.get(name, "sha256"))
            for name in (*RIGHTS, "homeless")
        ],
        "permissions": [
            permission(name, vhost, *rights) for name, rights in RIGHTS.items() for vhost in vhosts
        ],
        "topic_permissions": [
            {"user": "topical.user", "vhost": vhost, "exchange": name, "write": write, "read": read}
            for vhost in vhosts
            for name, (write, read) in topics.items()
        ],
    }


def _on_queue(name):
    return {
        "declare": method(Queue.Declare(queue=name)),
        "declare passively": method(Queue.Declare(queue=name, passive=True)),
        "consume": method(Basic.Consume(queue=name, consumer_tag="t")),
        "get": method(Basic.Get(queue=name)),
        "purge": method(Queue.Purge(queue=name)),
        "delete": method(Queue.Delete(queue=name)),
        "publish to queue": message("", name),
        "delete behind a newline": raw_method(1, 50, 40, b"\0\0", short(f"\n{name}"), b"\0"),
        "purge behind a newline": raw_method(1, 50, 30, b"\0\0", short(f"\n{name}"), b"\0"),
    }


def _on_exchange(name):
    cases = {
        "declare": Exchange.Declare(exchange=name, exchange_type="fanout"),
        "declare passively": Exchange.Declare(exchange=name, passive=True),
        "delete": Exchange.Delete(exchange=name),
        "dead-letter to": Queue.Declare(
            queue="app.new.q", arguments={"x-dead-letter-exchange": name}
        ),
        "alternate with": Exchange.Declare(
            exchange="app.new.x", arguments={"alternate-exchange": name}
        ),
    }
    for verb in ("Bind", "Unbind"):
        for queue in QUEUES:
            cases[f"{verb} {queue} to"] = getattr(Queue, verb)(queue=queue, exchange=name)
        for other in EXCHANGES:
            cases[f"{verb} {other} to"] = getattr(Exchange, verb)(destination=other, source=name)
    return {"publish to": message(name, "k"), **{key: method(each) for key, each in cases.items()}}


def operations(name):
    """By title, the frames that this user sends."""
    cases = {
        "declare a nameless queue": method(Queue.Declare(queue="", exclusive=True)),
        "get with no last queue": method(Basic.Get(queue="")),
        "consume replies": method(Basic.Consume(0, "amq.rabbitmq.reply-to", "t", no_ack=True)),
        "get replies": method(Basic.Get(queue="amq.rabbitmq.reply-to")),
        "declare a reserved name": method(Queue.Declare(queue="amq.mine")),
        "bind the default exchange": method(Queue.Bind(queue="app.q", exchange="")),
        "publish under its own user_id": message("app.x", "k", user_id=name),
        "publish under another user_id": message("app.x", "k", user_id="mqgate"),
        "publish past a direct exchange's topic rule": message("amq.direct", "k"),
        "set qos": method(Basic.Qos(prefetch_count=1)),
    }
    for queue in (*QUEUES, "app.absent"):
        cases |= {f"{title} {queue}": frames for title, frames in _on_queue(queue).items()}
    for queue in QUEUES:
        last = method(Queue.Declare(queue=queue, passive=True))
        cases[f"purge {queue} by an empty name"] = last + method(Queue.Purge(queue=""))
        cases[f"bind {queue} by empty names"] = last + method(Queue.Bind(exchange="app.x"))
    for exchange in (*EXCHANGES, "app.absent"):
        cases |= {f"{title} {exchange}": each for title, each in _on_exchange(exchange).items()}
    for exchange in ("amq.rabbitmq.trace", "amq.fanout"):
        cases[f"listen to {exchange}"] = method(
            Queue.Bind(queue="app.q", exchange=exchange, routing_key="nothing.#")
        )
        cases[f"look for {exchange}"] = method(Exchange.Declare(exchange=exchange, passive=True))
    for key in ("topical.user.a", "topical.user.#", "public.*", "public", "#", "other.a", ""):
        cases[f"publish with key {key}"] = message("amq.topic", key)
        binding = Queue.Bind(queue="app.q", exchange="amq.topic", routing_key=key)
        cases[f"bind with key {key}"] = method(binding)
    return cases


# RabbitMQ lets `topical.user` do these, and docs/reference/rabbitmq.md says why mqgate does not.
STRICTER = {
    "a CC key": message("amq.topic", "topical.user.a", headers={"CC": ["other"]}),
    "a dot in the user's name": message("amq.topic", "topicalXuser.a"),
    "a dead-letter key": method(
        Queue.Declare(
            queue="app.new.q",
            arguments={"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "other"},
        )
    ),
    "an alternate exchange": method(
        Exchange.Declare(exchange="app.new.x", arguments={"alternate-exchange": "amq.topic"})
    ),
    "a binding into the exchange": method(Exchange.Bind(destination="amq.topic", source="app.x")),
}
REFUSED_BY_RELEASE_4 = ("a CC key", "a dot in the user's name")
