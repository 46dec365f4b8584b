"""One entry under `listeners`."""

import pkgutil
import re
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from mqgate.addresses import Endpoint, IPAddress, Network, parse_ip, within
from mqgate.config.document import KeyPath, NestedErrors
from mqgate.config.fields import (
    Address,
    Listed,
    Many,
    Model,
    Networks,
    Secret,
    Text,
    from_text,
    keyword,
    one_of,
)
from mqgate.config.logins import BarredClient
from mqgate.config.tls import ServerTls, UpstreamTls
from mqgate.config.websocket import WebSocketSetting
from mqgate.diagnostics import did_you_mean
from mqgate.policy.rule import ANY
from mqgate.spec import BrokerSpec, ProtocolSpec, broker_for, broker_specs, protocol_names

_MODES = ("enforce", "record", "observe")
Mode = Annotated[Literal["enforce", "record", "observe"], one_of(_MODES)]
MechanismName = Annotated[Text, AfterValidator(str.upper)]


class Advertised(NamedTuple):
    host: str
    port: int | None


def _advertised(text: str) -> Advertised:
    if re.fullmatch(r"[\w.-]+", text):
        return Advertised(text, None)
    try:
        return Advertised(str(parse_ip(text.strip("[]"))), None)
    except ValueError:
        return Advertised(*Endpoint.parse(text))


def _port(text: object) -> int:
    if not isinstance(text, str) or not text.strip().isdecimal() or not 0 < int(text) < 65536:
        raise ValueError("expected a range such as 9100-9199, or {BROKER: PORT} pairs")
    return int(text)


def _broker_ports(value: object) -> range | dict[str, int]:
    if isinstance(value, dict) and value:
        ports = {name: _port(port) for name, port in value.items()}
        if len(set(ports.values())) < len(ports):
            raise ValueError("two brokers have the same port")
        return ports
    first, _, last = str(value).partition("-")
    if not (span := range(_port(first), _port(last or first) + 1)):
        raise ValueError("the range ends before it starts")
    return span


def _bindable(endpoint: Endpoint) -> Endpoint:
    if endpoint.host.lower() == "localhost":
        return Endpoint("127.0.0.1", endpoint.port)
    return Endpoint(str(parse_ip(endpoint.host)), endpoint.port)


def _registered(names: Callable[[], Collection[str]]) -> BeforeValidator:
    """`one_of` for names in the registry, which must not be read while mqgate is imported."""
    return BeforeValidator(lambda value: keyword(value, names()))


def _listed_in_schema(names: Callable[[], Collection[str]]) -> Callable[[dict[str, Any]], None]:
    return lambda schema: schema.update(enum=sorted(names()))


def _options_in_schema(_core: Any, describe: Any) -> dict[str, Any]:
    specs = (each for broker in broker_specs().values() for each in broker.protocols.values())
    models = map(pkgutil.resolve_name, sorted({spec.options for spec in specs if spec.options}))
    return {"anyOf": [describe(TypeAdapter(model).core_schema) for model in models]}


Bindable = Annotated[Address, AfterValidator(_bindable)]
BrokerPorts = Annotated[
    range | dict[str, int],
    PlainValidator(_broker_ports),
    WithJsonSchema({"type": ["string", "integer", "object"]}),
]


class UpstreamAccount(Model):
    users: Many[Text] = ()
    groups: Many[Text] = ()
    username: Text = Field(description="The account of these users and groups at the broker.")
    password: Secret = Field(repr=False)

    def serves(self, user: str, groups: frozenset[str], anonymous: bool) -> bool:
        everyone = ANY in self.users and not anonymous
        return everyone or user in self.users or not groups.isdisjoint(self.groups)

    @model_validator(mode="after")
    def _names_somebody(self) -> Self:
        if not (self.users or self.groups):
            raise ValueError("say whose account this is, with `users` or `groups`")
        if any(ANY in name for name in (*self.groups, *(set(self.users) - {ANY}))):
            raise ValueError('users and groups are names, not patterns; everyone is users: "*"')
        return self


class Upstream(Model):
    address: Many[Address] = Field(description="The broker's HOST:PORT. A list is tried in turn.")
    username: Text | None = Field(None, description="The service account.")
    password: Secret | None = Field(None, repr=False)
    mechanism: MechanismName = "PLAIN"
    tls: UpstreamTls | None = None
    login: Annotated[Literal["account", "client"], one_of(("account", "client"))] = Field(
        "account", description="With `client`, the client's own login goes on to the broker."
    )
    accounts: Many[UpstreamAccount] = Field((), description="The first that matches is used.")
    ignore_case: bool | None = Field(None, description="Whether the broker does, in user names.")
    loopback_users: Listed[Text] | None = Field(
        None, description="Who may log in only from loopback. Default: as the broker is installed."
    )
    user_claim: Text = Field(
        "sub", description="The claim by which the broker names a token's user."
    )

    @property
    def logs_in(self) -> bool:
        """Whether mqgate has an account at the broker, by a password or by a certificate."""
        return self.username is not None or bool(self.accounts or (self.tls and self.tls.cert))

    @model_validator(mode="after")
    def _whole_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password, or neither")
        return self


class Listener(Model):
    name: Text
    protocol: Annotated[str, _registered(protocol_names)] = Field(
        json_schema_extra=_listed_in_schema(protocol_names)
    )
    named_broker_type: Annotated[str, _registered(broker_specs)] | None = Field(
        None,
        alias="broker_type",
        description="The software behind the listener. Default: the protocol's usual broker.",
        json_schema_extra=_listed_in_schema(broker_specs),
    )
    listen: Bindable = Field(description="The IP address and port that clients dial.")
    upstream: Upstream
    tls: ServerTls | None = None
    websocket: WebSocketSetting = Field(None, description="Serve the protocol over WebSocket.")
    plaintext: bool = Field(False, description="Needed to listen beyond loopback without tls.")
    named_broker: Text | None = Field(
        None, alias="broker", description="The name in rules. Default: broker_type."
    )
    named_mechanisms: Many[MechanismName] | None = Field(None, alias="mechanisms")
    allow_from: Networks | None = None
    deny_from: Networks = Field((), description="Wins over allow_from.")
    anonymous: Text | None = Field(None, description="The user of a client without a login.")
    proxy_protocol: Networks = Field((), description="Peers that must send a PROXY header.")
    mode: Mode = "enforce"
    observe_users: Many[Text] = Field((), description="Whose denied requests are forwarded.")
    observe_groups: Many[Text] = Field((), description="Likewise, by group.")
    advertise: Annotated[Advertised, from_text(_advertised)] | None = None
    broker_ports: BrokerPorts | None = None
    sidecars: Text | None = None
    refuse_clients: Many[BarredClient] = Field((), description="Client software to turn away.")
    # An instance of the model that `ProtocolSpec.options` names, or None if it names none.
    options: Annotated[Any, GetPydanticSchema(get_pydantic_json_schema=_options_in_schema)] = Field(
        None, validate_default=True, description="The protocol's own settings."
    )

    @field_validator("options")
    @classmethod
    def _read_options(cls, written: object, info: ValidationInfo) -> object:
        try:
            protocol = info.data["protocol"]
            broker = broker_for(protocol, info.data["named_broker_type"])
        except (KeyError, ValueError):
            return None  # that fault is reported by itself
        if model := broker.protocols[protocol].options:
            written = {} if written is None else written
            return pkgutil.resolve_name(model).model_validate(written, context=info.context)
        if written is not None:
            raise ValueError(f"{protocol} on {broker.name} has no options")
        return None

    @property
    def broker_spec(self) -> BrokerSpec:
        return broker_for(self.protocol, self.named_broker_type)

    @property
    def protocol_spec(self) -> ProtocolSpec:
        return self.broker_spec.protocols[self.protocol]

    @property
    def broker_type(self) -> str:
        return self.broker_spec.name

    @property
    def broker(self) -> str:
        """The label that rules use. It selects no behaviour."""
        return self.named_broker or self.broker_type

    @property
    def mechanisms(self) -> tuple[str, ...]:
        if self.relays_logins and not self.named_mechanisms:
            spec = self.protocol_spec
            return tuple(each for each in spec.mechanisms if each in spec.relayed_mechanisms)
        certified = self.protocol_spec.offers_external and self.tls and self.tls.user_from
        return self.named_mechanisms or (
            *self.protocol_spec.mechanisms,
            *["EXTERNAL"] * bool(certified),
        )

    @property
    def relays_logins(self) -> bool:
        """Whether the broker judges logins. A signature is checked here, and then made anew."""
        return self.upstream.login == "client" and not self.protocol_spec.signs_requests

    @property
    def loopback_users(self) -> tuple[str, ...]:
        if self.upstream.login != "client":
            return ()
        named = self.upstream.loopback_users
        return self.broker_spec.loopback_users if named is None else named

    def unknown_mechanisms(self, sasl: Collection[str]) -> Iterator[tuple[KeyPath, str]]:
        """`sasl` holds the mechanisms that these settings make possible."""
        known = {*self.protocol_spec.mechanisms, *(sasl if self.protocol_spec.sasl else ())}
        for index, name in enumerate(self.named_mechanisms or ()):
            if name not in known:
                hint = did_you_mean(name, known) or f"; it has {', '.join(sorted(known))}"
                yield ("mechanisms", index), f"{self.protocol} has no mechanism {name!r}{hint}"
            elif name == "EXTERNAL" and not (self.tls and self.tls.user_from):
                yield ("mechanisms", index), "EXTERNAL needs client_ca and user_from under tls"

    @property
    def ports(self) -> frozenset[int]:
        """Every port that this listener may bind."""
        more = self.broker_ports or ()
        return frozenset((self.listen.port, *(more.values() if isinstance(more, dict) else more)))

    @property
    def observes_everyone(self) -> bool:
        named = self.observe_users or self.observe_groups
        return self.mode == "observe" and (not named or ANY in self.observe_users)

    def observes(self, user: str, groups: frozenset[str]) -> bool:
        """Whether what the rules deny this user is forwarded."""
        named = user in self.observe_users or not groups.isdisjoint(self.observe_groups)
        return self.observes_everyone or (self.mode == "observe" and named)

    @property
    def reverse_proxies(self) -> tuple[Network, ...]:
        """Peers whose address is not the client's, which their HTTP request names."""
        return self.websocket.forwarded_from if self.websocket else ()

    def admits(self, peer: IPAddress) -> bool:
        if within(peer, self.deny_from):
            return False
        return self.allow_from is None or within(peer, self.allow_from)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        try:
            broker_for(self.protocol, self.named_broker_type)
        except ValueError as error:
            key = "broker_type" if self.named_broker_type else "protocol"
            raise NestedErrors(((key,), str(error))) from None
        if faults := [
            *self._security_faults(),
            *self._upstream_login_faults(),
            *self._mode_faults(),
            *self._cluster_faults(),
        ]:
            raise NestedErrors(*faults)
        return self

    def _security_faults(self) -> Iterator[tuple[KeyPath, str]]:
        if not (self.tls or self.plaintext or self.listen.is_loopback):
            yield (
                ("listen",),
                f"passwords would cross the network unencrypted to {self.listen}:"
                " set `tls`, or `plaintext: true` to accept that",
            )
        spec = self.protocol_spec
        if self.upstream.mechanism not in spec.upstream_mechanisms:
            choices = " or ".join(spec.upstream_mechanisms)
            yield ("upstream", "mechanism"), f"{self.protocol} logs in to its broker with {choices}"
        if self.websocket and not spec.websocket_subprotocols:
            yield ("websocket",), f"{self.protocol} does not run over WebSocket"
        if self.listen in self.upstream.address:
            yield ("upstream", "address"), "this is the listener's own address, not the broker's"

    def _upstream_login_faults(self) -> Iterator[tuple[KeyPath, str]]:
        upstream, spec = self.upstream, self.protocol_spec
        where = f"{self.protocol} on {self.broker_type}"
        if upstream.accounts and not spec.has_accounts:
            yield ("upstream", "accounts"), f"mqgate has no `accounts` for {where}"
        relays_tokens = self.relays_logins and "OAUTHBEARER" in self.mechanisms
        if "user_claim" in upstream.model_fields_set and not relays_tokens:
            yield ("upstream", "user_claim"), "user_claim needs `login: client` and OAUTHBEARER"
        if upstream.login != "client":
            for key in ("ignore_case", "loopback_users"):
                if getattr(upstream, key) is not None:
                    yield ("upstream", key), f"{key} applies only with `login: client`"
            return
        if not spec.relayed_mechanisms:
            yield ("upstream", "login"), f"mqgate cannot pass on a client's login for {where}"
            return
        if upstream.accounts:
            yield ("upstream", "accounts"), "give `accounts` or `login: client`, not both"
        if self.relays_logins and self.broker_ports and upstream.username is None:
            yield ("broker_ports",), "listing the brokers takes a login: give upstream.username too"
        advice = "has no login to pass on to the broker: use a listener without `login: client`"
        if self.anonymous is not None:
            yield ("anonymous",), f"an anonymous client {advice}"
        if self.tls and self.tls.user_from:
            yield ("tls", "user_from"), f"a client that its certificate names {advice}"
        for index, name in enumerate(self.named_mechanisms or ()):
            if name not in spec.relayed_mechanisms:
                choices = ", ".join(spec.relayed_mechanisms)
                yield ("mechanisms", index), f"`login: client` passes on only {choices}"

    def _mode_faults(self) -> Iterator[tuple[KeyPath, str]]:
        if ANY in self.observe_groups:
            yield ("observe_groups",), 'groups are names; for everyone, write observe_users: "*"'
        named = self.observe_users or self.observe_groups
        lends = self.upstream.logs_in and self.upstream.login != "client"
        if self.mode == "observe" and lends and not named:
            yield (
                ("mode",),
                "observe mode would lend every user all the rights of mqgate's account at the"
                " broker: write `mode: record`, which logs each access and enforces the rules, or"
                ' name whom to observe beside it, as in `observe_users: "*"`',
            )

    def _cluster_faults(self) -> Iterator[tuple[KeyPath, str]]:
        placeholder = self.protocol_spec.broker_placeholder
        applies = {
            "advertise": self.protocol_spec.advertises,
            "broker_ports": placeholder,
            "sidecars": placeholder,
        }
        for key, applicable in applies.items():
            if getattr(self, key) is not None and not applicable:
                yield (key,), f"{key} does not apply to {self.protocol}"
        if not placeholder:
            return
        if self.sidecars and self.broker_ports:
            yield ("sidecars",), "give broker_ports or sidecars, not both"
        if self.sidecars and not _is_template(self.sidecars, placeholder):
            yield (
                ("sidecars",),
                f'expected HOST:PORT with {placeholder}, as "mq-{placeholder}:9092"',
            )
        if self.broker_ports and len(self.ports) == len(self.broker_ports):
            yield ("broker_ports",), "broker_ports includes the listener's own port"
        if isinstance(self.broker_ports, dict) and self.protocol_spec.numeric_broker_ids:
            for name in self.broker_ports:
                if not name.isdecimal():
                    yield ("broker_ports", name), f"{name!r} is not a broker's node id"


def _is_template(text: str, placeholder: str) -> bool:
    example = text.replace(placeholder, "1")
    try:
        Endpoint.parse(example)
    except ValueError:
        return False
    return example != text and "{" not in example
