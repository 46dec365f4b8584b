"""What the two frontends share: the watch on the broker, and `explain`'s reading of names."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence

import trio

from mqgate.addresses import Endpoint
from mqgate.brokers.activemq import client_ids, destinations, permissions
from mqgate.brokers.activemq.catalog import Catalog
from mqgate.brokers.activemq.client_ids import Durables
from mqgate.brokers.activemq.destinations import Destination, Kind
from mqgate.errors import BrokerUnavailable, Disconnected, ProtocolError
from mqgate.policy import Request
from mqgate.runtime.broker import Brokers
from mqgate.runtime.frontend import Finding, Frontend
from mqgate.runtime.listener_context import ListenerContext
from mqgate.wire.openwire.text import to_java

BROKER_FAULTS = (BrokerUnavailable, Disconnected, ProtocolError, trio.TooSlowError)
ANSWER_SECONDS = 10.0
_RETRY_SECONDS = 5.0
_LASTING_RETRY_SECONDS = 60.0
_CATALOG_PATIENCE = 3.0

_KINDS = {"queue": Kind.QUEUE, "topic": Kind.TOPIC, "temp": Kind.TEMP_QUEUE}
_USUAL_PORTS = {
    61616: "OpenWire port",
    61613: "STOMP port",
    5672: "AMQP port",
    1883: "MQTT port",
    61614: "WebSocket port",
    8161: "web console",
    1099: "JMX port",
}


class NoAdvisories(BrokerUnavailable):
    """The broker is up and will not say what exists, so asking again soon is of no use."""


class WrongBroker(BrokerUnavailable):
    """It speaks the protocol, but a name may mean another destination to it than to the rules."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"the broker is {name}, which reads destination names differently;"
            " this listener is for ActiveMQ Classic only"
        )


class ActiveMqFrontend(Frontend):
    def __init__(self, context: ListenerContext, brokers: Brokers) -> None:
        super().__init__(context, brokers)
        self.catalog = Catalog()
        self._watching = False
        self._retry = trio.Event()
        self._tried = trio.Event()

    @abstractmethod
    async def watch(self, caught_up: Callable[[], None]) -> None:
        """Keep `catalog` true until the broker is lost, which raises one of `BROKER_FAULTS`."""

    @abstractmethod
    async def list_durables(self) -> Durables | None:
        """As they are now, or None if this broker cannot be asked."""

    @abstractmethod
    async def log_in_once(self, as_service: bool) -> None:
        """Log in as the service account or as nobody, and leave."""

    async def run(self) -> None:
        last_cause, lasting = None, False
        while True:
            try:
                await self.watch(self._caught_up)
            except BROKER_FAULTS as error:
                lasting = isinstance(error, NoAdvisories)
                cause = str(error) or "the broker did not answer"
                if cause != last_cause or self._watching:
                    self.context.log("destinations_unknown", reason=cause)
                last_cause = cause
            finally:
                self._watching = False
                self.catalog.forget()
            self._tried.set()
            if lasting:
                await trio.sleep(_LASTING_RETRY_SECONDS)
            self._tried, self._retry = trio.Event(), trio.Event()
            await trio.sleep(0.1)
            with trio.move_on_after(_RETRY_SECONDS):
                await self._retry.wait()

    def _caught_up(self) -> None:
        self._watching = True
        self._tried.set()

    async def catalog_settled(self) -> None:
        """Wait for the watch, so that the first clients after a restart need no `create`."""
        if not self._tried.is_set():
            self._retry.set()
            with trio.move_on_after(_CATALOG_PATIENCE):
                await self._tried.wait()

    async def examine(self) -> list[Finding]:
        try:
            await self.log_in_once(as_service=True)
        except WrongBroker as error:
            return [Finding("problem", str(error), "point upstream.address at ActiveMQ Classic")]
        return [
            Finding("ok", "the broker accepts mqgate's login"),
            await self._examine_watch(),
            await self._examine_durables(),
            await self._examine_anonymous(),
            *await self.examine_protocol(),
        ]

    async def examine_protocol(self) -> list[Finding]:
        """What only this listener's protocol can find out."""
        return []

    async def _examine_watch(self) -> Finding:
        try:
            with trio.CancelScope() as scope:
                await self.watch(scope.cancel)
        except BROKER_FAULTS as error:
            return Finding(
                "warning",
                f"mqgate cannot learn which destinations exist ({error}),"
                " so every producer and consumer needs `create`",
                "leave advisorySupport on, and let the service account use ActiveMQ.Advisory.>;"
                " beside a stomp listener, add an openwire listener of the same broker",
            )
        return Finding("ok", "the broker tells mqgate which destinations exist")

    async def _examine_durables(self) -> Finding:
        try:
            durables = await self.list_durables()
        except BROKER_FAULTS as error:
            return Finding(
                "problem",
                f"no client can log in with a client id of its choice: {error}",
                "look for the cause in the broker's log, and remove subscriptions that nobody uses",
            )
        if durables is not None:
            return Finding("ok", "the broker tells mqgate which durable subscriptions exist")
        return Finding(
            "warning",
            "mqgate cannot learn which durable subscriptions exist,"
            " so each needs a rule that allows `own` on its client id",
            "beside a stomp listener, add an openwire listener of the same broker",
        )

    async def _examine_anonymous(self) -> Finding:
        try:
            await self.log_in_once(as_service=False)
        except BROKER_FAULTS:
            return Finding("ok", "the broker refuses clients that have no login")
        return Finding(
            "warning",
            "the broker accepts clients that have no login",
            "bind its connectors to loopback, or give it an authentication plugin",
        )

    def bypass_ports(self) -> Iterable[tuple[str, Endpoint]]:
        return self.beside_upstreams((name, port) for port, name in _USUAL_PORTS.items())


def typed_parts(request: Request) -> tuple[Destination, ...]:
    """The destinations that a request typed for `explain` names, if it is about any."""
    if request.kind not in _KINDS or request.unless_denied:
        return ()
    return destinations.read(_KINDS[request.kind], str(request.name))


def required_for(request: Request, parts: Sequence[Destination]) -> tuple[Request, ...]:
    """`Frontend.required`, given the destinations as the protocol reads them."""
    if parts:
        return permissions.required(request.action, parts)
    if request.kind == "client_id" and not request.unless_denied:
        try:
            return client_ids.rights_to(to_java(str(request.name)))
        except ProtocolError:
            raise ValueError("a client id must be valid UTF-8") from None
    return (request, permissions.XA) if request.kind == "xid" else (request,)
