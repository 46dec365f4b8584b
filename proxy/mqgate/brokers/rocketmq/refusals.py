"""The broker's own refusals: that it makes them, and whom each concerns."""

import re

from mqgate.addresses import Endpoint
from mqgate.errors import AcceptsAnyLogin
from mqgate.runtime.listener_context import ListenerContext
from mqgate.runtime.session import Session
from mqgate.runtime.upstream import asking_broker
from mqgate.transport.stream import Stream

# ACL 2.0's words, then ACL 1.0's. A wrong login and a missing right have the same code.
_MISSING_RIGHT = re.compile(
    r"User:\S+ has no permission|AclException: (No default perm|Need admin)"
)


async def require_logins(session: Session, broker: Stream) -> None:
    """With `login: client`, the broker's ACLs must be in force. Call under `asking_broker`.

    They are not if it has mqgate's address on a white list, and every client would then have
    all rights there. Raises `BrokerUnavailable`.
    """
    if session.listener.upstream.login == "client":
        await _prove(session.context, broker, session.id)


async def probe_logins(context: ListenerContext, address: Endpoint | None = None) -> None:
    """`require_logins` for readiness, whose proofs are its own and admit no client."""
    if context.listener.upstream.login == "client":
        with asking_broker(), await context.dial(address) as broker:
            await _prove(context, broker, "readiness")


async def _prove(context: ListenerContext, broker: Stream, connection: str) -> None:
    proofs = context.login_proofs
    try:
        await proofs.cover(broker, "SIGNATURE")
    except AcceptsAnyLogin:
        raise AcceptsAnyLogin(
            "the broker accepts a made-up login, which `login: client` cannot work with:"
            " its logins are off, or mqgate's address is on its white list"
        ) from None
    proofs.connected(connection, broker)


def is_missing_right(remark: str) -> bool:
    return bool(_MISSING_RIGHT.search(remark))


def outage_reason(session: Session, remark: str) -> str | None:
    """Why this refusal is an outage, for the log. None if it is the client's answer.

    The service account must be able to do whatever the rules allow. Any other is meant to be
    limited by the broker's ACLs.
    """
    if session.listener.upstream.login == "client":
        return None
    if session.account.username == session.context.account.username:
        return "the broker refuses the service account"
    if is_missing_right(remark):
        return None
    return f"the broker refuses the account {session.account.username}"
