"""The consumer group protocol of Kafka 4. `subscriptions` says how patterns are carried.

In a heartbeat, null names or a null pattern mean that these have not changed.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import trio

from mqgate.brokers.kafka import permissions
from mqgate.brokers.kafka.group_tables import Consumer, MatchingTurns, MemberKey, TopicList, size_of
from mqgate.brokers.kafka.protocol.call import Call
from mqgate.brokers.kafka.protocol.checks import groups
from mqgate.brokers.kafka.subscriptions import InvalidPattern, Subscription, compile_pattern
from mqgate.wire.kafka import codes
from mqgate.wire.kafka.codec import Message

T = TypeVar("T")

_FIRST_WITH_PATTERNS = 1
# A list of the cluster's topics is used for a second, and one more for each thousand topics, up
# to the interval at which Kafka itself looks for new ones.
_TOPICS_PER_SECOND, _MAX_LIST_SECONDS = 1000, 10.0
# As at Kafka. A denial can pass with no reload, if the rules had run out of time.
_MATCH_SECONDS = 600.0
_TURN_SECONDS = 0.005  # of matching, on the thread that all users share
# After a turn that took longer, as only a contrived pattern's does, its user rests many times that.
_LONG_TURN_SECONDS, _REST_FACTOR = 0.02, 10
_COORDINATOR_ERRORS = (
    codes.COORDINATOR_LOADING,
    codes.COORDINATOR_NOT_AVAILABLE,
    codes.NOT_COORDINATOR,
)
_describes = partial(permissions.topic, "describe")


class _TryAgain(Exception):
    """With an error code after which a client sends its whole subscription."""


def _key(call: Call, heartbeat: Message) -> MemberKey:
    return MemberKey(call.session.id, heartbeat.group_id, heartbeat.member_id)


async def heartbeat(call: Call, request: Message) -> Message:
    if not call.session.allows(permissions.group("read", request.group_id)):
        return call.answer(error_code=codes.GROUP_DENIED)
    _, denied = await call.split(request.subscribed_topic_names or (), _describes)
    if denied:
        return call.answer(error_code=codes.TOPIC_DENIED)
    key, table = _key(call, request), call.cluster.groups.consumers
    known = table.take(key, request.member_epoch)
    if request.member_epoch < groups.JOINING or call.version < _FIRST_WITH_PATTERNS:
        request.subscribed_topic_regex = None
        return await call.forward(request)
    try:
        response, member = await _subscribe(call, request, known)
    except InvalidPattern as error:
        message = f"SubscribedTopicRegex is not a valid regular expression: {error}"
        return call.answer(error_code=codes.INVALID_REGEX, error_message=message[:1000])
    except _TryAgain as error:
        return call.answer(error_code=error.args[0])
    if not response.error_code:
        table.remember(key, response.member_epoch, member, call.session.user)
    return response


async def _subscribe(
    call: Call, request: Message, known: Consumer | None
) -> tuple[Message, Consumer]:
    """Forward a heartbeat, with names in the place of its pattern."""
    wanted = await _wanted(call, request, known)
    if not (wanted and wanted.pattern):
        if wanted:
            request.subscribed_topic_names, request.subscribed_topic_regex = [*wanted.names], ""
        return await call.forward(request), Consumer()
    is_given = (request.subscribed_topic_names, request.subscribed_topic_regex) != (None, None)
    member = await _update_matches(call, request, wanted, None if is_given else known)
    response = await call.forward(request)
    if response.error_code == codes.TOPIC_DENIED:
        # The broker has its own ACLs for this account, and they have changed since the list.
        call.cluster.groups.topic_lists.pop(call.state.own_account)
        member = await _update_matches(call, request, wanted, None)
        response = await call.forward(request)
    return response, member


async def _wanted(call: Call, request: Message, known: Consumer | None) -> Subscription | None:
    """The member's subscription from now on. None if no pattern is involved, before or after."""
    names, pattern = request.subscribed_topic_names, request.subscribed_topic_regex
    is_joining = request.member_epoch == groups.JOINING
    if is_joining and names is None and pattern is None:
        return None  # the broker refuses that
    if is_joining or (names is not None and pattern is not None):
        # A static member who comes back must not inherit a marker, so null is empty in a join.
        return Subscription(tuple(names or ()), pattern or "")
    if known and known.subscription:
        before = known.subscription
    elif known and not pattern:
        return None
    else:
        before = await _ask_subscription(call, request)
    if not (before.pattern or pattern):
        return None
    return Subscription(
        before.names if names is None else tuple(names),
        before.pattern if pattern is None else pattern,
    )


async def _ask_subscription(call: Call, request: Message) -> Subscription:
    """What the broker holds for a member. Empty for an unknown one, whom it will then refuse."""
    response = await call.ask("ConsumerGroupDescribe", 0, group_ids=[request.group_id])
    for group in response.groups:
        if group.error_code in _COORDINATOR_ERRORS:
            raise _TryAgain(group.error_code)
        is_bare = request.subscribed_topic_names is None and request.subscribed_topic_regex is None
        if group.error_code == codes.TOPIC_DENIED and is_bare:
            # Another member has a topic that this account may not describe. The client is asked
            # instead, once: the entry lets its next heartbeat through, whatever that holds.
            key, user = _key(call, request), call.session.user
            call.cluster.groups.consumers.remember(key, request.member_epoch, Consumer(), user)
            raise _TryAgain(codes.COORDINATOR_NOT_AVAILABLE)
        for member in group.members:
            if member.member_id == request.member_id:
                return _subscription_of(member)
    return Subscription()


def _subscription_of(member: Message) -> Subscription:
    return Subscription.from_broker(member.subscribed_topic_names, member.subscribed_topic_regex)


async def _update_matches(
    call: Call, request: Message, wanted: Subscription, known: Consumer | None
) -> Consumer:
    """Put the matching names and the marker in `request`, unless the broker has these already."""
    marker = "" if known else await call.compute(wanted.marker)
    topics, now = await _all_topics(call), call.session.now()
    generation = call.session.generation
    inputs = generation, topics.hash
    if known and now < known.until:
        if known.inputs == inputs:
            return known
        is_one_behind = known.inputs == (generation, topics.previous_hash)
        if is_one_behind and not await _matching(call, wanted.pattern, topics.changes):
            return known._replace(inputs=inputs)
    names = await _matching(call, wanted.pattern, topics.names)
    matched = hash(tuple(names))
    if not known or known.matched != matched:
        request.subscribed_topic_names = list(dict.fromkeys((*wanted.names, *names)))
        request.subscribed_topic_regex = marker or wanted.marker()
    return Consumer(wanted, matched, inputs, now + _MATCH_SECONDS)


async def _all_topics(call: Call) -> TopicList:
    lists, account = call.cluster.groups.topic_lists, call.state.own_account
    if (known := lists.get(account)) and call.session.now() < known.until:
        return known
    response = await call.ask("Metadata", 4, topics=None)
    seconds = min(1 + len(response.topics) / _TOPICS_PER_SECOND, _MAX_LIST_SECONDS)
    topics = await call.compute(_next_list, known, response, call.session.now() + seconds)
    return lists.remember(
        account, topics, call.session.user, size_of(*topics.names, *topics.changes)
    )


def _next_list(old: TopicList | None, metadata: Message, until: float) -> TopicList:
    names = tuple(sorted(topic.name for topic in metadata.topics))
    if old is None:
        return TopicList(names, hash(names), until)
    if old.names == names:
        return old._replace(until=until)
    return TopicList(names, hash(names), until, old.hash, tuple({*names} ^ {*old.names}))


async def _matching(call: Call, pattern: str, topics: tuple[str, ...]) -> list[str]:
    matches = await _in_turn(call, partial(compile_pattern, pattern))
    # The rules come first, so that not even the time of a match depends on a hidden name.
    shown = []
    for name in topics:
        await call.pace()
        if call.session.would_allow(_describes(name)):
            shown.append(name)
    names: list[str] = []
    shown.reverse()
    while shown:
        names += await _in_turn(call, partial(_take_matches, matches, shown))
    call.note_size(0, len(names))
    return await call.visible(names, _describes)  # which records them, for `learn`


def _take_matches(matches: Callable[[str], bool], names: list[str]) -> list[str]:
    """Take names off the end of the list for one turn. Returns those that match."""
    found, end = [], time.thread_time() + _TURN_SECONDS
    while names and time.thread_time() < end:
        if matches(name := names.pop()):
            found.append(name)
    return found


async def _in_turn(call: Call, work: Callable[[], T]) -> T:
    """Run `work` on the shared thread, so that a costly pattern delays only its own user."""
    table, user = call.cluster.groups.matching_turns, call.session.user
    turns, now = table.remember(user, table.get(user) or MatchingTurns()), call.session.now

    def timed() -> T:
        began = time.thread_time()
        try:
            return work()
        finally:
            if (spent := time.thread_time() - began) > _LONG_TURN_SECONDS:
                turns.rest_until = now() + _REST_FACTOR * spent

    async def run() -> T:
        async with turns.lock:
            await trio.sleep(max(turns.rest_until - now(), 0))
            return await call.broker.in_thread(timed)

    return await call.wait(run)


def _assigned_topics(group: Message) -> Iterator[str]:
    return (
        topic.topic_name
        for member in group.members
        for assignment in (member.assignment, member.target_assignment)
        for topic in assignment.topic_partitions
    )


async def describe(call: Call, request: Message) -> Message:
    response = await groups.describe(call, request, "group_ids", _assigned_topics)
    for member in (each for group in response.groups for each in group.members):
        await call.pace()
        if member.subscribed_topic_regex:
            names, member.subscribed_topic_regex = _subscription_of(member)
            member.subscribed_topic_names = list(names)
    return response
