"""Learns whom the broker takes a token for. No protocol can ask, but refusals name the user."""

import re
import secrets

from mqgate.brokers.rabbitmq.permissions import DEFAULT_EXCHANGE
from mqgate.runtime.upstream import Account
from mqgate.wire.amqp091.frames import MAX_SHORT_BYTES

_NAME_BESIDE_TOKEN = "mqgate-token-"


def with_random_name(account: Account) -> Account:
    """If a token names nobody, older releases believe the name beside it."""
    return account._replace(username=_NAME_BESIDE_TOKEN + secrets.token_hex(8))


def user_in(refusal: str, vhost: str) -> str | None:
    """None unless the text is whole and in words that are known, since a name can hold anything."""
    vhost, exchange = re.escape(vhost), re.escape(DEFAULT_EXCHANGE)
    openings = (
        f"NOT_ALLOWED - access to vhost '{vhost}' refused for user",
        f"ACCESS_REFUSED - (?:write )?access to exchange '{exchange}' in vhost '{vhost}'"
        " refused for user",
        "PRECONDITION_FAILED - user_id property set to '[^']*' but authenticated user was",
    )
    found = re.fullmatch(f"(?:{'|'.join(openings)}) '(.+)'", refusal)
    if not found or len(refusal.encode()) >= MAX_SHORT_BYTES:
        return None
    # The first is a byte that is not UTF-8. The second begins a backend's own account of an error.
    return None if re.search("\ufffd|', backend ", found[1]) else found[1]
