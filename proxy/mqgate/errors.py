"""Why a connection ends. Each message is logged, so none quotes a secret or a payload."""


class ProtocolError(Exception):
    """A peer sent what is malformed, unknown, out of turn or over a limit."""


class Disconnected(Exception):
    """A peer went away."""


class BrokerUnavailable(Exception):
    """The broker cannot be reached, or refuses the service account.

    The client must see this as something to retry, never as a refusal of its own login.
    """


class WrongBroker(BrokerUnavailable):
    """It speaks the protocol, but may read a name differently from the broker that is guarded."""


class AcceptsAnyLogin(BrokerUnavailable):
    """It let a made-up user in, so its word on a client's login is worth nothing."""


class WrongLogin(Exception):
    """The broker refused a login that was relayed to it."""


class Refused(Exception):
    """A client is turned away, and the audit log already says why.

    The message is safe to send to the client.
    """


class LoginRefused(Refused):
    """Wrong credentials, with one message for every cause."""

    def __init__(self) -> None:
        super().__init__("invalid user name or password")


class LockedOut(LoginRefused):
    """The credentials are right, but a rule denies this user every connection, from anywhere.

    A protocol may answer it in a way that clients retry, if its broker has one for such a user.
    """

    def __init__(self, user: str) -> None:
        super().__init__()
        self.user = user


class TemporaryRefusal(Refused):
    """The client must see this as something to retry, never as a refusal of its own login."""


class OverLimit(TemporaryRefusal):
    """The user has too many connections, or too many failed logins."""
