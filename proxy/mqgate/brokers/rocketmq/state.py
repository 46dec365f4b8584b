"""What the RocketMQ listeners of one worker share."""

import contextlib
from collections.abc import Iterator

from mqgate.brokers.rocketmq.broker_info import ClusterInfo
from mqgate.config import Listener
from mqgate.runtime.broker import Broker
from mqgate.runtime.listener_context import ListenerContext


class RocketMqState(Broker):
    """Lets a gRPC listener ask the brokers questions through a remoting listener.

    The two have different upstreams, a RocketMQ proxy and a name server, so only their `broker`
    setting says that they belong together. A reload may change that setting. So all listeners
    share one object, and they are paired at each use.
    """

    def __init__(self) -> None:
        super().__init__()
        self._clusters: dict[ListenerContext, ClusterInfo] = {}  # by remoting listener

    def is_behind(self, listener: Listener) -> bool:
        return True

    @contextlib.contextmanager
    def offering(self, context: ListenerContext, info: ClusterInfo) -> Iterator[None]:
        """While a remoting listener runs, other listeners may use its `info`."""
        self._clusters[context] = info
        try:
            yield
        finally:
            del self._clusters[context]

    def cluster_info(self, context: ListenerContext) -> ClusterInfo | None:
        """From the remoting listener that the settings pair with this one, if that is running."""
        found = None
        for other, info in self._clusters.items():
            listener = other.listener
            # A sidecar sees only its own server.
            if listener.broker == context.listener.broker and not listener.sidecars:
                if context.snapshot.listeners.get(listener.name) is listener:
                    return info
                found = found or info  # it is draining, so one that replaces it is preferred
        return found
