"""Where a connection may publish, with the verdicts kept by the raw bytes that name a route."""

from collections.abc import Callable

from mqgate.brokers.rabbitmq.bindings import Bindings
from mqgate.brokers.rabbitmq.permissions import Permissions, PreconditionFailed, as_text
from mqgate.runtime.session import Session
from mqgate.wire.amqp091.frames import FRAME_END, Reader

_CACHED_ROUTES = 512
_CACHED_EXCHANGES = 256


def read_route(route: bytes) -> tuple[bytes, bytes]:
    """The exchange and key in a route, which is a basic.publish frame from its fields on."""
    fields = Reader(route, 2)
    exchange, key = fields.short(), fields.short()
    fields.take(2)  # the flags, and the frame's end
    fields.finish()
    return exchange, key


class Routes:
    def __init__(self, session: Session, permissions: Permissions, bindings: Bindings) -> None:
        self._session = session
        self._permissions = permissions
        self._bindings = bindings
        self.allowed: set[bytes] = set()
        self._key_tests: dict[bytes, Callable[[str], bool] | None] = {}
        self.user_id = b""
        self.forget()

    def forget(self) -> None:
        self.allowed.clear()
        self._key_tests.clear()
        self.user_id = self._session.user.encode(errors="surrogateescape")

    def quickly_allows(self, route: bytes) -> bool:
        """For a new key on an exchange in use. False only means that `require` must be asked."""
        try:
            key = route[2] + 4
            end = key + route[key - 1]
            test = self._key_tests[route[3 : key - 1]]
        except (IndexError, KeyError):
            return False
        if len(route) != end + 2 or route[-1:] != FRAME_END:
            return False
        if test and not test(route[key:end].decode("utf-8", "surrogateescape")):
            return False
        self._remember(route)
        return True

    def require(self, route: bytes) -> None:
        if route not in self.allowed:
            self.authorize_key(*read_route(route))
            self._remember(route)

    def authorize_key(self, exchange: bytes, key: bytes) -> None:
        self._permissions.require(self._permissions.to_publish(exchange, key))
        self._bindings.authorize_write(self._bindings.target(exchange, key))
        if exchange and exchange not in self._key_tests:
            if len(self._key_tests) >= _CACHED_EXCHANGES:
                self._key_tests.clear()
            request = self._permissions.on_exchange("write", exchange)
            self._key_tests[exchange] = self._session.key_test(request)

    def may_claim(self, user_id: bytes) -> bool:
        login = self._session.login
        impersonator = login is not None and login.user.impersonator and not login.anonymous
        return impersonator or user_id == self.user_id

    def authorize_user_id(self, user_id: bytes) -> None:
        """The broker cannot check this: it knows only the service account."""
        if not self.may_claim(user_id):
            self._session.forbid("the message's user_id is not the user's name")
            raise PreconditionFailed(
                f"user_id property set to '{as_text(user_id)}'"
                f" but authenticated user was '{self._session.user}'",
            )

    def _remember(self, route: bytes) -> None:
        if len(self.allowed) >= _CACHED_ROUTES:
            self.allowed.clear()
        self.allowed.add(route)
