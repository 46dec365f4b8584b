"""Which client id an MQTT client gets at the broker.

The login alone reaches all that an id has: it ends the id's other connection, and then opens or
removes each of its durable subscriptions, those of JMS and STOMP too. The prefix of MQTT's ids is
a mark (see `marks`), so OpenWire and STOMP refuse it as they do any other user's.
"""

from mqgate.brokers.activemq import client_ids, marks
from mqgate.brokers.activemq.client_ids import ClientId, Durables
from mqgate.brokers.activemq.sibling import Sibling
from mqgate.runtime.session import Session
from mqgate.wire.mqtt.connect import Connect
from mqgate.wire.openwire.text import to_java


async def choose(session: Session, connect: Connect, usual: str, sibling: Sibling) -> ClientId:
    """`usual` is the id that `options.client_ids` gives, and the user may have. Raises `Denied`.

    A prefix would hide a session that was stored without one, and its messages. So, as over
    OpenWire, a client that asks for such a session gets it by `own`, or is refused.
    """
    given, at_broker = to_java(connect.client_id), to_java(usual)
    if given == at_broker:
        durables = None if connect.clean else await _list_with(session, sibling, given)
        return client_ids.without_mark(session, given, durables)
    marked = client_ids.with_mark(session, given, at_broker.removesuffix(given))
    is_owner = all(map(session.would_allow, client_ids.required_for_id(given)))
    # Super users and observed ones would be allowed an id that starts with another's prefix.
    if marks.split_client_id(given)[0] or (connect.clean and not is_owner):
        return marked
    durables = await _list_with(session, sibling, at_broker)
    if durables and given in durables.mqtt_sessions and at_broker not in durables.mqtt_sessions:
        return client_ids.take_unmarked(session, given, durables)
    return marked


async def _list_with(session: Session, sibling: Sibling, client_id: bytes) -> Durables | None:
    """The latest list will do if it has a session under this id.

    So a fleet that reconnects does not have the broker list its sessions again and again.
    """
    latest = sibling.durables.latest
    if latest and client_id in latest.mqtt_sessions:
        return latest
    with session.asking_broker():
        return await sibling.list_durables()
