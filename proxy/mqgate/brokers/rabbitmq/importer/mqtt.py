"""What the broker's MQTT settings mean for a listener, and for the imported rules."""

from collections.abc import Iterator, Mapping, Sequence

from mqgate.brokers.rabbitmq.importer.definitions import Definitions
from mqgate.brokers.rabbitmq.mqtt import names
from mqgate.config.spelling import spell
from mqgate.policy import Pattern
from mqgate.policy.globs import Undecided

# By the broker's setting and value.
_NOTES = {
    ("allow_anonymous", "true"): (
        "the broker lets MQTT clients in without a login: give the listener `anonymous: USER`"
    ),
    ("ssl_cert_login", "true"): (
        "the broker takes MQTT users from certificates: give the listener `tls.user_from`"
    ),
    ("disconnect_on_unauthorized", "false"): (
        "the broker keeps an MQTT 3 client whose publish it denies: for the same, give the"
        " listener `options: {denied_publish: drop}`"
    ),
}


def exchange(settings: Mapping[str, str]) -> str:
    return settings.get("exchange", names.USUAL_EXCHANGE)


def grants_sessions(pattern: Pattern) -> bool:
    """Whether, as an allow on queues, it would open other users' sessions to AMQP and STOMP."""
    return any(map(pattern.starts_with, names.RESERVED_STARTS))


def may_name_session(source: str, patterns: Sequence[Pattern]) -> bool:
    """Whether a permission, and its translation, match the queue of some client id."""
    start = names.SUBSCRIPTION_START
    if start in source.replace("\\", "") and "(?!" not in source:
        return True
    if any(each.form == "glob" and each.text.startswith("*") for each in patterns):
        return True
    try:
        return any(each.covers(names.subscription_queue("id", 1), "") for each in patterns)
    except Undecided:
        return False


def notes(settings: Mapping[str, str], files: Sequence[Definitions]) -> Iterator[str]:
    """None unless the files show that the broker serves MQTT."""
    parameters = {each.name: each.value for file in files for each in file.global_parameters}
    options: dict[str, object] = {
        key: settings[key] for key in ("exchange", "vhost") if key in settings
    }
    for key in ("sparkplug", "ignore_colons_in_username"):
        if settings.get(key) == "true":
            options[key] = True
    if by_subject := _texts(parameters.get("mqtt_default_vhosts")):
        options["user_vhosts"] = by_subject
    if options:
        yield f"give each MQTT listener `options: {spell(options)}`"
    for port, vhost in _texts(parameters.get("mqtt_port_to_vhost_mapping")).items():
        yield f"give the MQTT listener for port {port} `options: {spell({'vhost': vhost})}`"
    yield from (note for (key, value), note in _NOTES.items() if settings.get(key) == value)
    if "ssl_cert_client_id_from" in settings:
        yield "mqtt.ssl_cert_client_id_from is left out: each user's client ids are kept apart"
    if settings or any(name.startswith("mqtt_") for name in parameters):
        yield (
            "to keep the MQTT sessions that the broker has stored, give the listener"
            " `options: {client_ids: keep}`, and allow each user `own` on their `client_id`"
        )


def _texts(value: object) -> dict[str, str]:
    pairs = value.items() if isinstance(value, dict) else ()
    return {key: text for key, text in pairs if isinstance(text, str)}
