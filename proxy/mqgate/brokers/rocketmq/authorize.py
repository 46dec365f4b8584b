"""The steps of authorization that remoting and gRPC share. Each is a part of a filter's job."""

from collections.abc import Awaitable, Callable

from mqgate.brokers.rocketmq.permissions import Required
from mqgate.errors import BrokerUnavailable
from mqgate.runtime.filter import Filter
from mqgate.runtime.jobs import Steps

# Asks the broker what a request or a reply needs beyond the names that it holds.
Lookup = Callable[[], Awaitable[Required]]


def authorize_after_lookup(
    filter: Filter, needs: Required, lookup: Lookup
) -> Steps[Required | None]:
    """What `lookup` finds, if the user has that and still has `needs`. Otherwise None.

    The client must not be told which permission it lacks, since that says whose message it was.
    Raises `ValueError` for what nobody may do, or `BrokerUnavailable`, which is logged here.
    """
    session = filter.session
    try:
        found = yield from filter.wait_for(lookup)
    except BrokerUnavailable as error:
        session.log("broker_unavailable", reason=str(error))
        raise
    if all(map(session.still_allows, needs)) and all(map(session.allows, found)):
        return found
    return None
